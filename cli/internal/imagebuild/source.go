package imagebuild

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"quoll/cli/internal/dockerfile"
	"quoll/internal/hint"
	"quoll/internal/readfile"
)

// ReadSource returns a request that has the Dockerfile and the context which a user has named. With no file, it takes
// the directory's Dockerfile or Containerfile.
func ReadSource(dir, file string) (Request, error) {
	dir, err := realDir(dir)
	if err != nil {
		return Request{}, hint.Wrap(err, "name the folder that has the files to build from, such as .")
	}
	if file == "" {
		file = usualFile(dir)
	}
	if file == "-" {
		file = "/dev/stdin"
	}
	data, err := readfile.FileOrPipe(file, dockerfile.MaxSize)
	if errors.Is(err, os.ErrNotExist) {
		return Request{}, hint.Wrap(err, "name the Dockerfile with -f")
	}
	if err != nil {
		return Request{}, err
	}
	parsed, err := dockerfile.Parse(data)
	if err != nil {
		return Request{}, fmt.Errorf("%s: %w", file, err)
	}
	ignore, err := ReadIgnore(dir, file)
	return Request{Dockerfile: parsed, Context: Tree{Dir: dir, Ignore: ignore}, CacheOf: dir}, err
}

func realDir(typed string) (string, error) {
	if typed == "" {
		return "", errors.New("the folder's name is empty")
	}
	dir, err := filepath.Abs(typed)
	if err != nil {
		return "", err
	}
	if info, err := os.Stat(dir); err == nil && !info.IsDir() {
		return "", fmt.Errorf("%s is not a folder", typed)
	}
	return filepath.EvalSymlinks(dir)
}

func usualFile(dir string) string {
	for _, name := range []string{"Dockerfile", "Containerfile"} {
		if _, err := os.Stat(filepath.Join(dir, name)); err == nil {
			return filepath.Join(dir, name)
		}
	}
	return filepath.Join(dir, "Dockerfile")
}

// ReadIgnore returns the Dockerfile's own list of what to leave out, or else the context's, or nothing.
func ReadIgnore(dir, file string) ([]byte, error) {
	for _, path := range []string{file + ".dockerignore", filepath.Join(dir, ".dockerignore")} {
		data, err := readfile.Regular(path, readfile.MaxSettings)
		if !errors.Is(err, os.ErrNotExist) {
			return data, err
		}
	}
	return nil, nil
}
