package tools

import (
	"log"
	"os"
	"path/filepath"
	"strings"

	"quoll/guest/internal/system"
)

// This file has the only changes that tools make to the VM's disk: links at names that the image does not use.

// linksPath lists them, so that the next boot can take them away.
const linksPath = "/var/lib/quoll/tool-links"

// Link makes a link that lasts for this boot, unless something has that name. It only logs a failure, since a full
// disk must not stop the boot.
func Link(target, name string) {
	if _, err := os.Lstat(name); err == nil {
		return
	}
	if err := link(target, name); err != nil {
		log.Print(err)
	}
}

func link(target, name string) error {
	for _, path := range []string{linksPath, name} {
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
	}
	listed, _ := os.ReadFile(linksPath) // There is none before the first.
	if err := os.WriteFile(linksPath, append(listed, name+"\n"...), 0o644); err != nil {
		return err
	}
	return os.Symlink(target, name)
}

// IsLink reports whether a link's target is one that lasts only for a boot.
func IsLink(target string) bool { return strings.HasPrefix(target, system.RunDir+"/") }

// removeLinks leaves a name that has since been given to something else.
func removeLinks() {
	listed, err := os.ReadFile(linksPath)
	if err != nil {
		return
	}
	for name := range strings.SplitSeq(string(listed), "\n") {
		if target, err := os.Readlink(name); err == nil && IsLink(target) {
			_ = os.Remove(name) // One that stays leads nowhere.
		}
	}
	_ = os.Remove(linksPath) // Likewise.
}

// lendLibC gives an image that has no glibc, such as one with musl, the tool's. Only glibc's programs look at these
// two paths, so the image's own do not notice.
func (t Tool) lendLibC() {
	if _, err := os.Stat(loaderPath); err == nil {
		return
	}
	for _, path := range []string{loaderPath, librariesPath} {
		if target, err := t.Resolve(path); err == nil {
			Link(target, path)
		}
	}
}
