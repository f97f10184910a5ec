# Settings that teach Sluice the language of an imported image:
#
#   sluice template import ruby ruby:3-slim --settings examples/templates/ruby-settings.yaml
description: Ruby, from its official image
languages:
  - name: ruby
    aliases: [rb]
    file: main.rb
    run: [ruby, main.rb]
