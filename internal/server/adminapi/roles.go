// Package adminapi is the client's side of the admin API, which proto/sluice/admin/v1
// defines: its roles, its subjects and a Go client. Package admin is the server's side.
package adminapi

import (
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	adminv1 "github.com/sluice-run/sluice/proto/sluice/admin/v1"
)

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
	if role == Admin {
		return []string{Subject("*")}
	}
	for _, operation := range slices.Sorted(maps.Keys(Methods)) {
		if role != "" && proto.GetExtension(Methods[operation].Options(), adminv1.E_Role) == role {
			subjects = append(subjects, Subject(operation))
		}
	}
	return subjects
}

// Methods holds the methods of AdminService, by operation.
var Methods = func() map[string]protoreflect.MethodDescriptor {
	byOperation := map[string]protoreflect.MethodDescriptor{}
	methods := adminv1.File_sluice_admin_v1_service_proto.Services().ByName("AdminService").Methods()
	for i := range methods.Len() {
		operation, _ := proto.GetExtension(methods.Get(i).Options(), adminv1.E_Operation).(string)
		byOperation[operation] = methods.Get(i)
	}
	return byOperation
}()
