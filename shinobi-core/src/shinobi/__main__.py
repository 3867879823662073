from shinobi.cli import main

main()
