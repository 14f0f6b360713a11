from edgeclf.cli.main import main

raise SystemExit(main())
