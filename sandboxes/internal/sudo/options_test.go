package sudo

import (
	"reflect"
	"strings"
	"testing"
)

func TestParse(t *testing.T) {
	ls := []string{"ls", "-u"}
	for line, want := range map[string]options{
		"ls -u":                                  {command: ls},
		"-EHu bob -- ls -u":                      {keepAll: true, setHome: true, user: "bob", command: ls},
		"-nubob --group=staff -p Password ls -u": {user: "bob", group: "staff", command: ls},
		"--preserve-env=A,B C=d=e -b ls -u":      {keep: []string{"A", "B"}, set: []string{"C=d=e"}, background: true, command: ls},
		"--user bob --login":                     {user: "bob", login: true},
		"/opt/a=b":                               {command: []string{"/opt/a=b"}},
		"-k":                                     {answered: true},
		"-k ls -u":                               {command: ls},
	} {
		if got, err := parse(strings.Fields(line)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v", line, got, err)
		}
	}
	for line, want := range map[string]string{
		"": "name a command", "A=b --": "name a command", "-u": "needs a value", "-e file": "-e is not supported",
		"--login=x": "--login=x is not supported", "-is": "one of -i and -s",
	} {
		if _, err := parse(strings.Fields(line)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", line, err)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("-Eu bob A=b -- ls")
	f.Add("--user= -i - $(a)")
	f.Fuzz(func(t *testing.T, line string) {
		o, err := parse(strings.Split(line, " "))
		if err != nil || o.answered {
			return
		}
		if _, args := o.arguments("/bin/sh"); len(args) == 0 {
			t.Errorf("%+v has nothing to run", o)
		}
	})
}
