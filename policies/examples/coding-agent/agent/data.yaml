# The agent's login. The operator adds a credential for the organisation under
# git.credentials in the configuration.
caller: coding-agent
organisation: https://github.com/acme/

# These must also match settings.git.push_branches.
branch_prefix: sluice/agent/

# Work on these waits for an approver.
reviewed: [https://github.com/acme/deploy]
