from cdlgan_cli.main import main

main()
