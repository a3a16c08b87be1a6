package system

import (
	"errors"
	"log"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// RunDir holds what Quoll adds to a guest for one boot.
const RunDir = "/run/quoll"

// writeFile makes the directories above the file too.
func writeFile(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o644)
}

// replaceFile replaces a file of the image's, or a symlink in its place. It only logs a failure, since a full disk
// must not stop the boot.
func replaceFile(path, text string) {
	old, err := os.ReadFile(path)
	rest, onlyGrows := strings.CutPrefix(text, string(old))
	if err == nil && onlyGrows && (rest == "" || appendTo(path, rest) == nil) {
		return
	}
	if err := writeFile(path+".new", []byte(text)); err != nil {
		log.Print(err)
		return
	}
	if err := os.Rename(path+".new", path); err != nil {
		log.Print(err)
	}
}

// appendTo follows no symlink. It costs an emulated guest much less than to make a file and rename that.
func appendTo(path, text string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	return errors.Join(err, file.Close())
}

// IsInShare goes by the deepest part of a path that exists.
func IsInShare(path string) bool {
	var stat unix.Statfs_t
	for unix.Statfs(path, &stat) != nil && path != filepath.Dir(path) {
		path = filepath.Dir(path)
	}
	return stat.Type == unix.FUSE_SUPER_MAGIC
}
