package analyze

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/sluice-run/sluice/plugins/scripts"
)

// An input is a file to analyse.
type input struct {
	path  string
	named bool // on the command line, rather than found in a folder
}

func (in input) read(stdin io.Reader) ([]byte, error) {
	if in.path == "-" {
		return io.ReadAll(io.LimitReader(stdin, scripts.MaxFileSize+1))
	}
	return readUpTo(in.path, scripts.MaxFileSize)
}

// findInputs lists the files first, so that a wrong name stops the command
// before it prints anything. Links inside a folder are not followed.
func findInputs(args []string) ([]input, error) {
	var inputs []input
	for _, arg := range args {
		info, err := os.Stat(arg)
		switch {
		case arg == "-" || err == nil && !info.IsDir():
			inputs, err = append(inputs, input{arg, true}), nil
		case err == nil:
			root := arg + string(filepath.Separator) // follows the folder itself, if it is a link
			err = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
				switch {
				case err != nil:
					return err
				case entry.IsDir() && path != root && isForeign(path):
					return filepath.SkipDir
				case entry.Type().IsRegular():
					inputs = append(inputs, input{path, false})
				}
				return nil
			})
		}
		if err != nil {
			return nil, err
		}
	}
	return inputs, nil
}

// isForeign reports whether a folder holds version control data or installed packages, and not the user's own
// code.
func isForeign(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, "pyvenv.cfg"))
	return err == nil || slices.Contains([]string{".git", "node_modules", "__pycache__"}, filepath.Base(dir))
}
