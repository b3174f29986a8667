from adminclient.cli import main

main()
