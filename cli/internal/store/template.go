package store

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"
)

const (
	templateVersion = 1
	// maxTemplates bounds the space that they take, at about 110 MB each. The longest unused goes first.
	maxTemplates = 6
	// retryAfter is how long a failure to make one stands, since its cause may pass.
	retryAfter = time.Hour
)

// ErrNoTemplate means that none can be made for that key, so it is not worth another try yet.
var ErrNoTemplate = errors.New("no template can be made")

// A Template is a guest that was saved before it had a disk, a share or a key. Losing one costs only time.
type Template struct {
	State *os.File
	// RAM is empty unless it is kept apart from the state.
	RAM *os.File
}

type templateRecord struct {
	Version  int    `json:"version"`
	Checksum uint32 `json:"checksum"`
	Failure  string `json:"failure,omitempty"`
}

func (h *Home) templates() string { return filepath.Join(h.data, "templates") }

// Close closes both files.
func (t Template) Close() { _, _ = t.State.Close(), t.RAM.Close() }

func openTemplate(folder string, flag int) (t Template, _ error) {
	var stateErr, ramErr error
	t.State, stateErr = os.OpenFile(filepath.Join(folder, "state"), flag, 0o600)
	t.RAM, ramErr = os.OpenFile(filepath.Join(folder, "ram"), flag, 0o600)
	return t, cmp.Or(stateErr, ramErr)
}

// checksum finds damage. Only the user can write a template, so it need not withstand an attacker.
func (t Template) checksum() (uint32, error) {
	sum, buffer := crc32.New(crc32.MakeTable(crc32.Castagnoli)), make([]byte, 256<<10)
	for _, file := range []*os.File{t.State, t.RAM} {
		err := eachExtent(file, func(offset, size int64) error {
			fmt.Fprintln(sum, offset, size)
			_, err := io.CopyBuffer(sum, io.NewSectionReader(file, offset, size), buffer)
			return err
		})
		if err != nil {
			return 0, err
		}
	}
	return sum.Sum32(), nil
}

// Template opens one for reading. It removes one that is damaged, and then fails as if there were none.
func (h *Home) Template(key string) (Template, error) {
	folder := filepath.Join(h.templates(), key)
	record, err := Load[templateRecord](filepath.Join(folder, "template.json"), templateVersion)
	if err == nil && record.Failure != "" {
		if info, err := os.Stat(folder); err == nil && time.Since(info.ModTime()) < retryAfter {
			return Template{}, ErrNoTemplate
		}
	} else if err == nil {
		t, openErr := openTemplate(folder, os.O_RDONLY)
		if sum, err := t.checksum(); openErr == nil && err == nil && sum == record.Checksum {
			_ = os.Chtimes(folder, time.Time{}, time.Now()) // If not, it is only the first to go.
			return t, nil
		}
		t.Close()
	}
	h.RemoveTemplate(key)
	return Template{}, os.ErrNotExist
}

// RemoveTemplate does nothing to the VMs that were restored from it.
func (h *Home) RemoveTemplate(key string) { _ = os.RemoveAll(filepath.Join(h.templates(), key)) }

// AddTemplate has write fill the files, by running a VM under that claim. It fails at once if another command is at it.
func (h *Home) AddTemplate(key string, write func(*Claim, Template) error) error {
	if err := os.MkdirAll(h.templates(), 0o700); err != nil {
		return err
	}
	turn, err := lock(h.templates(), os.O_RDONLY, syscall.LOCK_EX, 0)
	if err != nil {
		return err
	}
	defer turn.Close()
	folder, err := h.scratch()
	if err != nil {
		return err
	}
	defer discard(folder)
	draft, vm := filepath.Join(folder.Name(), "new"), VM{"template", filepath.Join(folder.Name(), "vm"), h}
	if err := cmp.Or(os.Mkdir(draft, 0o700), os.Mkdir(vm.Folder, 0o700)); err != nil {
		return err
	}
	t, err := openTemplate(draft, os.O_RDWR|os.O_CREATE)
	if err != nil {
		t.Close()
		return err
	}
	defer t.Close()
	err = write(&Claim{VM: vm, Lock: folder}, t)
	if err != nil {
		return err
	}
	// Under root the hypervisor runs as nobody. The folder is private.
	sum, err := t.checksum()
	if err := cmp.Or(err, t.State.Chmod(0o400), t.RAM.Chmod(0o444), writeTemplateRecord(draft, templateRecord{Checksum: sum})); err != nil {
		return err
	}
	h.pruneTemplates(maxTemplates - 1)
	return os.Rename(draft, filepath.Join(h.templates(), key))
}

// GiveUpTemplate notes why that key is to have none. If it cannot, the next start tries again.
func (h *Home) GiveUpTemplate(key string, why error) {
	h.RemoveTemplate(key)
	if folder := filepath.Join(h.templates(), key); os.Mkdir(folder, 0o700) == nil {
		_ = writeTemplateRecord(folder, templateRecord{Failure: why.Error()})
	}
}

func writeTemplateRecord(folder string, record templateRecord) error {
	record.Version = templateVersion
	data, _ := json.Marshal(record) // It is plain data.
	return os.WriteFile(filepath.Join(folder, "template.json"), data, 0o600)
}

// pruneTemplates keeps that many.
func (h *Home) pruneTemplates(keep int) {
	entries, _ := os.ReadDir(h.templates()) // What is missed goes the next time.
	var all []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			all = append(all, info)
		}
	}
	slices.SortFunc(all, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, old := range all[min(len(all), keep):] {
		h.RemoveTemplate(old.Name())
	}
}

// RemoveTemplates removes them all.
func (h *Home) RemoveTemplates() { h.pruneTemplates(0) }
