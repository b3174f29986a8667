from jobowner.cli import main

main()
