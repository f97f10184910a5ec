# Inputs and settings for the tests. They fix the settings that they depend on,
# so that editing data.yaml does not break them.
package fixtures

request(changes) := object.union(
	{
		"tenant": "acme",
		"caller": {"name": "build"},
		"server": {"development": false},
		"plugins": [{"name": "python"}, {"name": "house-rules"}],
		"credentials": {"repositories": [{"prefix": "https://git.example.com/acme/"}], "secrets": [{"name": "API_KEY"}]},
		"findings": [], "unanalyzed": [], "packages": [], "capabilities": [], "classes": [], "imports": [],
		"backends": [{"name": "local", "up": true}, {"name": "gvisor", "up": false}],
		"request": {
			"language": "python", "code": "pass", "files": [], "template": "", "session": "",
			"timeout": 60, "memory_mb": 1024, "cpus": 1, "backend": "", "user": "", "labels": {},
			"network": [], "secrets": [], "packages": [], "root": false, "volumes": [],
			"repo": {"url": "", "push": "", "pull_request": false},
		},
	},
	changes,
)

rules(reasons) := {reason.rule | some reason in reasons}
