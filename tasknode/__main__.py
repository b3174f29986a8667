from tasknode.cli import main

main()
