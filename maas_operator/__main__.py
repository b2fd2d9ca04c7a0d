from maas_operator.cli.main import main

main()
