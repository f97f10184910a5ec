# May this one outbound call go ahead? It is already within the grant, which no
# rule here can widen. It needs `allow` and no `deny`.
package sluice.egress

allow := true

deny contains {"rule": "force-push", "message": "force pushes are off (settings.git.force_push): add a new commit instead"} if {
	input.ref.force
	not data.settings.git.force_push
}

deny contains {"rule": "delete-branch", "message": "deleting a branch is off (settings.git.delete_branches)"} if {
	input.ref.delete
	not data.settings.git.delete_branches
}

deny contains {"rule": "push-tag", "message": "pushing tags is off (settings.git.push_tags)"} if {
	input.ref.tag
	not data.settings.git.push_tags
}
