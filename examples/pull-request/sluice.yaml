git:
  author: Build agent <agent@example.com>
  credentials:
    - url: https://github.example.com/acme/
      tenants: [default]
      github_app:
        app_id: "4242"
        private_key_env: GITHUB_APP_KEY
