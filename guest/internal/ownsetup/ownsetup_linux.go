// Package ownsetup installs a user's own set-up for an agent in the guest's home directory, as package bundle
// describes it. It trusts the host. It writes nothing in a share, where the files are the user's real ones.
package ownsetup

import (
	"archive/tar"
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"quoll/guest/internal/system"
	"quoll/internal/bundle"
)

// A manifest has what an archive brought, by path. Its format is that of what kept VMs have stored.
type manifest map[string]brought

type brought struct {
	Merge string   `json:"merge,omitempty"`
	Keys  []string `json:"keys,omitempty"`
}

// Main does not return.
func Main() {
	if err := Install(os.Getenv("HOME"), os.Stdin); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// Install also takes away what the last archive brought and this one lacks. It goes on after a file that fails.
func Install(home string, from io.Reader) error {
	manifestPath := filepath.Join(home, bundle.SetUpManifest)
	last, next := manifest{}, manifest{}
	data, _ := os.ReadFile(manifestPath) // There is none at first.
	_ = json.Unmarshal(data, &last)      // Likewise.

	var errs []error
	archive := tar.NewReader(bufio.NewReaderSize(from, 128<<10))
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return err
		}
		contents, err := io.ReadAll(archive)
		if err != nil {
			return err
		}
		f := file{home: home, header: header, contents: contents}
		f.last, f.wasBrought = last[header.Name]
		next[header.Name], err = f.install()
		errs = append(errs, err)
	}
	for name, was := range last {
		if _, stays := next[name]; !stays {
			errs = append(errs, takeAway(home, name, was))
		}
	}
	data, err := json.Marshal(next)
	if err == nil && !system.IsInShare(manifestPath) {
		// It also marks the agent's home. Without it, the next archive only takes less away.
		_ = replace(manifestPath, data, 0o600)
	}
	return errors.Join(append(errs, err)...)
}

// A file is one of the archive's.
type file struct {
	home     string
	header   *tar.Header
	contents []byte

	last       brought
	wasBrought bool
}

func (f file) install() (brought, error) {
	now := brought{Merge: f.header.PAXRecords[bundle.MergeRecord]}
	path := filepath.Join(f.home, f.header.Name)
	if system.IsInShare(path) {
		return now, nil
	}
	old, readErr := os.ReadFile(path)
	contents, mode := f.contents, fs.FileMode(f.header.Mode)
	keepsOld := now.Merge == "" && !f.wasBrought
	switch now.Merge {
	case bundle.MergeKeys:
		var err error
		contents, now.Keys, err = f.mergeKeys(old)
		if err != nil {
			return f.last, fmt.Errorf("%s: %w", path, err)
		}
	case bundle.MergeMarkdown, bundle.MergeLines:
		contents = replaceBlock(old, contents, now.Merge)
	}
	if info, err := os.Stat(path); err == nil && bytes.Equal(old, contents) && info.Mode().Perm() == mode {
		return now, nil
	}
	if keepsOld && readErr == nil && !bytes.Equal(old, contents) { // Somebody has written it in the guest.
		if err := os.Rename(path, path+"~"); err != nil {
			return now, err
		}
	}
	return now, replace(path, contents, mode)
}

func takeAway(home, name string, was brought) error {
	path := filepath.Join(home, name)
	info, err := os.Stat(path)
	if err != nil || system.IsInShare(path) {
		return nil //nolint:nilerr // It has gone already.
	}
	if was.Merge != "" {
		header := &tar.Header{Name: name, Mode: int64(info.Mode().Perm())}
		header.PAXRecords = map[string]string{bundle.MergeRecord: was.Merge}
		_, err := file{home: home, header: header, last: was, wasBrought: true}.install()
		return err
	}
	err = os.Remove(path)
	for dir := filepath.Dir(path); dir != filepath.Clean(home) && unix.Rmdir(dir) == nil; {
		dir = filepath.Dir(dir)
	}
	return err
}

// replace never shows a running agent half of a file.
func replace(path string, contents []byte, mode fs.FileMode) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	temporary := fmt.Sprint(path, ".new-", os.Getpid())
	if err := os.WriteFile(temporary, contents, mode); err != nil {
		return err
	}
	return os.Rename(temporary, path)
}
