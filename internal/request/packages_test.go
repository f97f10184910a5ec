package request

import "testing"

func TestOrdinaryPackagesAreAccepted(t *testing.T) {
	for language, names := range map[string][]string{
		"python":     {"requests", "ruamel.yaml", "Django>=4.2, <5", "uvicorn[standard]==0.30.*", "torch == 2.3.1+cpu", "a~=1.0"},
		"javascript": {"lodash", "@types/node@^22", "react@>=18 <20", "left-pad@latest", "socket.io@4.x"},
		"bash":       nil,
	} {
		if err := ValidatePackages(language, names); err != nil {
			t.Errorf("%s: %v", language, err)
		}
	}
}
