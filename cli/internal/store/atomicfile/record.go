package atomicfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"quoll/internal/readfile"
)

// A record is a JSON object in a file of its own. Its "version" field counts from 1, and says which format it has.

// maxRecord bounds a record's size. The largest is the journal of an apply, which lists its files.
const maxRecord = 1 << 30

// A VersionError says that a file has a format which this release cannot read.
type VersionError struct {
	Path          string
	Found, Newest int
}

func (e *VersionError) Error() string {
	return fmt.Sprintf("%s has format %d, and this release reads %d; upgrade Quoll", e.Path, e.Found, e.Newest)
}

// Save replaces path with a record.
func Save[T any](w Writer, path string, record T) error {
	return w.Replace(path, func(file *os.File) error { return Encode(file, record) })
}

// Encode writes a record as Save does.
func Encode[T any](file io.Writer, record T) error {
	encoder := json.NewEncoder(file)
	encoder.SetIndent("", "  ")
	return encoder.Encode(record)
}

// Load reads a record of any version up to newest, and refuses any other.
func Load[T any](path string, newest int) (T, error) {
	var record T
	data, err := readfile.Regular(path, maxRecord)
	if err != nil {
		return record, err
	}
	var header struct{ Version int }
	if err := json.Unmarshal(data, &header); err != nil {
		return record, fmt.Errorf("%s is damaged: %w", path, err)
	}
	if header.Version < 1 || header.Version > newest {
		return record, &VersionError{Path: path, Found: header.Version, Newest: newest}
	}
	if err := json.Unmarshal(data, &record); err != nil {
		return record, fmt.Errorf("%s is damaged: %w", path, err)
	}
	return record, nil
}

// LoadAll loads each .json file in a directory, by name. It returns those that can be read, and the others' errors.
func LoadAll[T any](dir string, newest int) ([]T, error) {
	entries, err := os.ReadDir(dir)
	errs := []error{err}
	records := []T{}
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) != ".json" {
			continue
		}
		record, err := Load[T](filepath.Join(dir, entry.Name()), newest)
		if err != nil {
			errs = append(errs, err)
			continue
		}
		records = append(records, record)
	}
	return records, errors.Join(errs...)
}
