# A coding agent works in one organisation, on branches of its own, and its
# changes arrive as pull requests.
package sluice.admission

is_agent if input.caller.name == data.agent.caller

# GitHub ignores letter case and a final ".git".
agent_repository := trim_suffix(lower(input.request.repo.url), ".git")

quotas contains {"per": "caller", "concurrency": 5, "executions_per_day": 500} if is_agent

deny contains {"rule": "agent", "message": sprintf("the agent works only below %s", [data.agent.organisation])} if {
	is_agent
	agent_repository != ""
	not startswith(agent_repository, lower(data.agent.organisation))
}

deny contains {"rule": "agent", "message": sprintf("the agent pushes only to %s…", [data.agent.branch_prefix])} if {
	is_agent
	input.request.repo.push != ""
	not startswith(input.request.repo.push, data.agent.branch_prefix)
}

deny contains {"rule": "agent", "message": "a push needs a pull request: add repo.pull_request"} if {
	is_agent
	input.request.repo.push != ""
	not input.request.repo.pull_request
}

hold contains {"rule": "agent", "message": sprintf("changes to %s are reviewed first", [url])} if {
	is_agent
	input.request.repo.push != ""
	some url in data.agent.reviewed
	lower(url) == agent_repository
}
