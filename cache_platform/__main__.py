from cache_platform.cli.main import main

main()
