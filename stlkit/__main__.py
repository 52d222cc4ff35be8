from stlkit.cli.main import main

raise SystemExit(main())
