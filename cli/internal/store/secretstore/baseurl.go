package secretstore

import (
	"errors"
	"os"
	"path/filepath"

	"quoll/cli/internal/store/atomicfile"
)

const baseURLVersion = 1

// A baseURLRecord says where the user last agreed that agents send a key. It outlasts a new value for the key.
type baseURLRecord struct {
	Version int    `json:"version"`
	URL     string `json:"url"`
}

func (s *Store) baseURLPath(name string) string { return filepath.Join(s.dir, name+".base-url") }

// AgreedBaseURL returns where the user has agreed that agents send a key. It is empty for the key's own provider.
func (s *Store) AgreedBaseURL(name string) (string, error) {
	record, err := atomicfile.Load[baseURLRecord](s.baseURLPath(name), baseURLVersion)
	if errors.Is(err, os.ErrNotExist) {
		return "", nil
	}
	return record.URL, err
}

// AgreeBaseURL replaces what AgreedBaseURL returns.
func (s *Store) AgreeBaseURL(name, url string) error {
	if agreed, err := s.AgreedBaseURL(name); err == nil && agreed == url {
		return nil
	}
	return atomicfile.Save(s.files, s.baseURLPath(name), baseURLRecord{Version: baseURLVersion, URL: url})
}
