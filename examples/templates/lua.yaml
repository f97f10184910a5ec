# A recipe that adds a language to the base template:
#
#   sluice template build examples/templates/lua.yaml
#   sluice run --template lua --lang lua -c 'print(6 * 7)'
#
# `sluice template recipe NAME` prints the shipped recipes, such as the one for C.
description: The base, with Lua
from: base
packages:
  - lua5.4
run:
  - mkdir -p /opt/lua
  - echo 'return {answer = 42}' > /opt/lua/house.lua
env:
  LUA_PATH: /opt/lua/?.lua;;
languages:
  - name: lua
    file: main.lua
    run: [lua5.4, main.lua]
