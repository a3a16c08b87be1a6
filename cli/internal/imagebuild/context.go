package imagebuild

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"

	"quoll/cli/internal/config"
	"quoll/internal/hint"
)

// These bound all that goes to a builder.
const (
	maxContextBytes = 8 << 30
	maxContextFiles = 1_000_000
)

// A Tree is a directory of the host's that a builder gets a copy of.
type Tree struct {
	// Dir has no link in its path.
	Dir string

	// Ignore is the text of a .dockerignore.
	Ignore []byte

	// Withholds, if set, leaves out more. It gets each path relative to Dir.
	Withholds func(name string) bool
}

// A packer writes the archive that a builder unpacks. What is left out never reaches the VM.
type packer struct {
	archive      *tar.Writer
	bytes, files int64
}

func (p *packer) addText(name string, text []byte) error {
	if err := p.archive.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(text))}); err != nil {
		return err
	}
	_, err := p.archive.Write(text)
	return err
}

func parseIgnore(text []byte) (*patternmatcher.PatternMatcher, error) {
	if bytes.ContainsRune(text, 0) {
		return nil, errors.New(".dockerignore is not text in UTF-8; save it as that, and not as UTF-16")
	}
	patterns, err := ignorefile.ReadAll(bytes.NewReader(text))
	if err != nil {
		return nil, fmt.Errorf(".dockerignore: %w", err)
	}
	matcher, err := patternmatcher.New(patterns)
	if err != nil {
		return nil, fmt.Errorf(".dockerignore: %w", err)
	}
	return matcher, nil
}

// addTree adds a tree under a name. It follows no link, and leaves out sockets, pipes and devices.
func (p *packer) addTree(top string, tree Tree) error {
	ignore, err := parseIgnore(tree.Ignore)
	if err != nil {
		return err
	}
	root, err := os.OpenRoot(tree.Dir)
	if err != nil {
		return err
	}
	defer root.Close()
	return fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, walkErr error) error {
		if name == "." {
			return errors.Join(walkErr, p.add(root, top, name))
		}
		ignored, err := ignore.MatchesOrParentMatches(name)
		if err != nil {
			return fmt.Errorf(".dockerignore: %w", err)
		}
		withheld := tree.Withholds != nil && tree.Withholds(name)
		switch {
		case !ignored && !withheld && walkErr != nil:
			return hint.Wrap(walkErr, "name it in .dockerignore")
		case !ignored && !withheld:
			return p.add(root, top, name)
		case entry.IsDir() && (withheld || walkErr != nil || !mayHoldException(ignore, name)):
			return fs.SkipDir
		default:
			return nil
		}
	})
}

// mayHoldException reports whether a pattern that starts with ! may match something in a directory.
func mayHoldException(ignore *patternmatcher.PatternMatcher, dir string) bool {
	return slices.ContainsFunc(ignore.Patterns(), func(pattern *patternmatcher.Pattern) bool {
		text := pattern.String()
		return pattern.Exclusion() && (strings.HasPrefix(text, dir+"/") || strings.ContainsAny(text, `*?[\`))
	})
}

func (p *packer) add(root *os.Root, top, name string) error {
	info, err := root.Lstat(name)
	if err != nil {
		return err
	}
	// BuildKit tells a changed file by its size and time, so the time keeps its nanoseconds.
	header := &tar.Header{Name: path.Join(top, name), ModTime: info.ModTime(), Format: tar.FormatPAX}
	header.Mode = int64(info.Sys().(*syscall.Stat_t).Mode & 0o7777)
	switch info.Mode().Type() {
	case fs.ModeDir:
		header.Typeflag = tar.TypeDir
	case fs.ModeSymlink:
		header.Typeflag = tar.TypeSymlink
		if header.Linkname, err = root.Readlink(name); err != nil {
			return err
		}
	case 0:
		header.Size = info.Size()
	default:
		return nil
	}
	p.files++
	p.bytes += header.Size
	if p.files > maxContextFiles || p.bytes > maxContextBytes {
		err := fmt.Errorf("the context has more than %s or %d files", config.Size(maxContextBytes), maxContextFiles)
		return hint.Wrap(err, "name what the build does not need in .dockerignore")
	}
	if err := p.archive.WriteHeader(header); err != nil || header.Size == 0 {
		return err
	}
	return p.addContents(root, name, info)
}

func (p *packer) addContents(root *os.Root, name string, listed fs.FileInfo) error {
	file, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return hint.Wrap(err, "name it in .dockerignore")
	}
	defer file.Close()
	opened, err := file.Stat()
	if err != nil {
		return err
	}
	errChanged := hint.New(name+" changed while it was being read", "build again")
	if !os.SameFile(listed, opened) { // It may have become a link to a file that is left out.
		return errChanged
	}
	_, err = io.CopyN(p.archive, file, listed.Size())
	if errors.Is(err, io.EOF) {
		return errChanged
	}
	return err
}
