from tokenglass.cli.main import main

main()
