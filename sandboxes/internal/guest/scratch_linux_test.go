package guest

import (
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

func TestAScratchFolderIsNotLeftThroughALink(t *testing.T) {
	f, err := new(agent).newTurnFolder(false, false)
	if err != nil {
		t.Fatal(err)
	}
	defer f.remove()
	outside, moved := t.TempDir(), f.path+"-moved"
	defer os.RemoveAll(moved)
	if err := os.Symlink(outside+"/linked", f.path+"/main.sh"); err != nil {
		t.Fatal(err)
	}
	if f.write("main.sh", nil) == nil {
		t.Error("a link was taken for a new file")
	}
	if err := errors.Join(os.Rename(f.path, moved), os.Symlink(outside, f.path), f.write("turn", nil)); err != nil {
		t.Fatal(err)
	}
	pipe, err := new(agent).fifo(f, "out", fromProgram)
	if err != nil {
		t.Fatal(err)
	}
	defer pipe.Close()
	if made, err := os.ReadDir(outside); err != nil || len(made) > 0 {
		t.Errorf("made %v outside the folder: %v", made, err)
	}
}

func TestOnlyADeviceIsOpenedAsOne(t *testing.T) {
	dir := t.TempDir()
	if err := errors.Join(os.WriteFile(dir+"/file", nil, 0o600), os.Symlink(os.DevNull, dir+"/link")); err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]bool{os.DevNull: true, dir + "/file": false, dir + "/link": false} {
		fd, err := openSpecial(unix.AT_FDCWD, name, unix.O_WRONLY, unix.S_IFCHR)
		closeAll(fd)
		if (err == nil) != want {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
