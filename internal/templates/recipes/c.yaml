description: The base, with C
from: base
packages:
  - libc6-dev
  - tcc
languages:
  - name: c
    file: main.c
    run: [sh, -c, 'tcc -o /tmp/main main.c -lm && exec /tmp/main "$@"', main]
