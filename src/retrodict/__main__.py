from retrodict.cli.commands import main

main()
