description: Python, JavaScript, TypeScript and Bash, with git, curl, pip, npm and apt
suite: trixie
packages:
  - apt
  - ca-certificates
  - curl
  - git
  - jq
  - nodejs
  - npm
  - procps
  - python3
  - python3-pip
  - python3-venv
env:
  # The system's own packages are read-only, or the sandbox's own copy, so pip cannot harm them.
  PIP_BREAK_SYSTEM_PACKAGES: "1"
