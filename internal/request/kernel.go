package request

import (
	"errors"
	"slices"

	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

var kernelLanguages = []string{"python", "javascript", "typescript"}

// kernel checks the fields that choose a session's kernel, or restart a kernel or a shell.
func kernel(r *sluicev1.Request) error {
	if r.Kernel != "" {
		if err := CheckName("kernel", r.Kernel); err != nil {
			return err
		}
	}
	if r.Restart && r.Shell != "" && r.Language == "" {
		r.Language = "bash"
	}
	isCell := slices.Contains(kernelLanguages, r.Language) && len(r.Command) == 0 && r.Terminal == nil && r.Shell == ""
	switch {
	case r.Kernel == "" && !r.Restart:
		return nil
	case r.Session == "":
		return errors.New("kernel and restart need a session: name one")
	case r.Kernel != "" && (!isCell || r.Code == "" && !r.Restart):
		return errors.New("kernel needs the language python, javascript or typescript, with code or restart, and no shell or terminal")
	case !isCell && (r.Shell == "" || r.Language != "bash"):
		return errors.New("restart needs a shell, or the language of a kernel: python, javascript or typescript")
	}
	return nil
}
