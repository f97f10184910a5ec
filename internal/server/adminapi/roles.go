// Package adminapi is the client's side of the admin API, which proto/sluice/admin/v1
// defines: its roles, its subjects and a Go client. Package admin is the server's side.
package adminapi

import (
	"errors"
	"fmt"
	"slices"
	"strings"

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

// RoleSubject is where the calls of a role other than admin arrive. The NATS server maps them there from [Subject],
// so no caller can choose its role.
func RoleSubject(role, operation string) string { return "sluice.admin.as." + role + "." + operation }

// ParseSubject returns the role and the operation of a call that has arrived.
func ParseSubject(subject string) (role, operation string) {
	if operation, ok := strings.CutPrefix(subject, Subject("")); ok {
		return Admin, operation
	}
	role, operation, _ = strings.Cut(strings.TrimPrefix(subject, "sluice.admin.as."), ".")
	return role, operation
}

// ErrForbidden is matched by the error of a call that the caller's role may not make.
var ErrForbidden = errors.New("forbidden")

// Authorize returns an error unless a role may use an operation.
func Authorize(role, operation string) error {
	method, ok := Methods[operation]
	if !ok {
		return fmt.Errorf("there is no operation %s", Subject(operation))
	}
	needed := proto.GetExtension(method.Options(), adminv1.E_Role)
	if role == Admin || (slices.Contains(Roles, role) && (needed == role || needed == "any")) {
		return nil
	}
	return kindError{fmt.Sprintf("the role %s may not use %s", role, operation), ErrForbidden}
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
