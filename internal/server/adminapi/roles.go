// Package adminapi names the subjects of the admin API, and the roles that may send to each.
package adminapi

// The roles of operators. An admin may do all that the others may.
const (
	Admin    = "admin"
	Approver = "approver"
	Auditor  = "auditor"
)

// Roles lists the roles of operators.
var Roles = []string{Admin, Approver, Auditor}

// Subject returns the subject of an operation.
func Subject(operation string) string { return "sluice.admin.v1." + operation }

// HeldSubject is where a tenant's held executions are announced to approvers.
func HeldSubject(tenant string) string { return Subject("held." + tenant) }

// Subjects returns the subjects to which a role may send.
func Subjects(role string) (subjects []string) {
	for _, name := range map[string][]string{
		Admin:    {"*"},
		Approver: {"approvals", "review", "approve", "reject"},
		Auditor:  {"usage", "audit-search", "audit-export", "status", "list", "policy-get", "executions"},
	}[role] {
		subjects = append(subjects, Subject(name))
	}
	return subjects
}
