# What the sandbox may reach: hosts, secrets, packages and repositories.
# Whatever a request names must be granted here, or the request is denied.
package sluice.admission

hosts contains {"host": host, "inspect": true} if {
	some host in input.request.network
	listed(host, data.settings.network.hosts)
}

hosts contains {"host": host, "inspect": false} if {
	some host in input.request.network
	listed(host, data.settings.network.uninspected_hosts)
}

# A request for the internet gets all that it could have named, but for repositories that need a credential.
hosts contains {"host": host, "inspect": true} if {
	input.request.internet
	some host in data.settings.network.hosts
}

hosts contains {"host": host, "inspect": false} if {
	input.request.internet
	some host in data.settings.network.uninspected_hosts
}

repositories contains {"url": folder(prefix)} if {
	input.request.internet
	some prefix in data.settings.git.public
}

deny contains {"rule": "network", "message": message} if {
	some host in input.request.network
	not listed(host, array.concat(data.settings.network.hosts, data.settings.network.uninspected_hosts))
	message := sprintf("%s is not an allowed host: leave it out, or have it added to settings.network.hosts", [host])
}

# A host with no port stands for ports 80 and 443.
listed(host, patterns) if {
	some pattern in patterns
	some spelling in {host, trim_suffix(host, ":443"), trim_suffix(host, ":80")}
	covers(lower(pattern), spelling)
}

covers(pattern, pattern)

covers(pattern, host) if {
	startswith(pattern, "*.")
	endswith(host, trim_prefix(pattern, "*"))
}

secrets contains secret.name if {
	some secret in input.credentials.secrets
	secret.name in input.request.secrets
}

deny contains {"rule": "secret", "message": message} if {
	some name in input.request.secrets
	not name in secrets
	message := sprintf("tenant %s has no secret named %s: the operator adds it under `secrets` in the configuration", [input.tenant, name])
}

packages if data.settings.packages.enabled

deny contains {"rule": "packages", "message": message} if {
	count(input.request.packages) > 0
	not packages
	message := "installing packages is off: use the standard library, or have settings.packages.enabled set"
}

repo := input.request.repo

repositories contains {"url": repo.url, "push": repo.push, "pull_request": repo.pull_request} if {
	repo.url != ""
	readable
}

repositories contains {"url": prefix} if {
	repo.url != ""
	some listed_prefix in data.settings.git.also_readable
	prefix := folder(listed_prefix)
}

readable if {
	some credential in input.credentials.repositories
	startswith(folder(repo.url), credential.prefix)
}

readable if {
	repo.push == ""
	some prefix in data.settings.git.public
	startswith(folder(repo.url), folder(prefix))
}

folder(url) := concat("", [trim_suffix(url, "/"), "/"])

deny contains {"rule": "repository", "message": message} if {
	repo.url != ""
	not readable
	message := sprintf(
		"tenant %s has no credential for %s: the operator adds one under git.credentials, or a public repository goes in settings.git.public",
		[input.tenant, repo.url],
	)
}

deny contains {"rule": "push-branch", "message": message} if {
	repo.push != ""
	every pattern in data.settings.git.push_branches {
		not glob.match(pattern, null, repo.push)
	}
	message := sprintf(
		"branch %s may not be pushed: use one that matches %v, or have settings.git.push_branches changed",
		[repo.push, data.settings.git.push_branches],
	)
}
