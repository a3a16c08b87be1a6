package main

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// model FOLDER OTHER SEED COUNT does the same random things in two folders that start alike, and
// fails at the first that ends differently.
func model(args []string) error {
	var seed, count uint64
	if _, err := fmt.Sscan(strings.Join(args[2:], " "), &seed, &count); err != nil {
		return err
	}
	sides := [2]*side{
		{root: args[0], random: rand.New(rand.NewPCG(seed, 0))},
		{root: args[1], random: rand.New(rand.NewPCG(seed, 0))},
	}
	var history []string
	for range count {
		what, ours := sides[0].step()
		_, theirs := sides[1].step()
		history = append(history, what+": "+ours)
		if ours != theirs {
			return fmt.Errorf("%s\nand not %s", strings.Join(history[max(0, len(history)-25):], "\n"), theirs)
		}
	}
	return nil
}

// side is one folder of a model test, and the files that are open in it.
type side struct {
	root   string
	random *rand.Rand
	open   [4]*os.File
}

func (s *side) path() string {
	var names []string
	for range 1 + s.random.IntN(5)/2 {
		names = append(names, string(rune('a'+s.random.IntN(4))))
	}
	return filepath.Join(names...)
}

func describe(info os.FileInfo, err error) (string, error) {
	if err != nil {
		return "", err
	} else if info.IsDir() {
		return "folder", nil
	}
	return fmt.Sprint(info.Mode(), info.Size()), nil
}

func (s *side) step() (what, outcome string) {
	a, b, slot, number := s.path(), s.path(), s.random.IntN(len(s.open)), s.random.Int64N(200_000)
	at, to, file := filepath.Join(s.root, a), filepath.Join(s.root, b), s.open[slot]
	data := bytes.Repeat([]byte(b), int(number%3000))
	reopen := func(flags int) (string, error) {
		_ = file.Close()
		var err error
		s.open[slot], err = os.OpenFile(at, flags|unix.O_NOFOLLOW, 0o644)
		return "", err
	}
	only := func(err error) (string, error) { return "", err }
	steps := []struct {
		name string
		do   func() (string, error)
	}{
		{"mkdir", func() (string, error) { return only(unix.Mkdir(at, 0o755)) }},
		{"mkdir", func() (string, error) { return only(unix.Mkdir(to, 0o755)) }},
		{"rmdir", func() (string, error) { return only(unix.Rmdir(at)) }},
		{"unlink", func() (string, error) { return only(unix.Unlink(at)) }},
		{"unlink", func() (string, error) { return only(unix.Unlink(to)) }},
		{"rename", func() (string, error) {
			return only(unix.Renameat2(unix.AT_FDCWD, at, unix.AT_FDCWD, to, uint(number%3)))
		}},
		{"rename", func() (string, error) { return only(unix.Rename(at, to)) }},
		{"link", func() (string, error) { return only(unix.Link(at, to)) }},
		{"symlink", func() (string, error) { return only(unix.Symlink(b, at)) }},
		{"write file", func() (string, error) { return only(os.WriteFile(at, data, 0o644)) }},
		{"truncate", func() (string, error) { return only(unix.Truncate(at, number)) }},
		{"chmod", func() (string, error) { return only(unix.Chmod(at, 0o700|uint32(number)&0o77)) }},
		{"stat", func() (string, error) { return describe(os.Lstat(at)) }},
		{"readlink", func() (string, error) { return os.Readlink(at) }},
		{"read file", func() (string, error) {
			text, err := os.ReadFile(at)
			return digest(text), err
		}},
		{"list", func() (string, error) {
			entries, err := os.ReadDir(filepath.Dir(at))
			return fmt.Sprint(entries), err
		}},
		{"open", func() (string, error) {
			modes := []int{os.O_RDWR | os.O_CREATE, os.O_RDWR | os.O_CREATE | os.O_EXCL, os.O_RDWR | os.O_TRUNC}
			return reopen(modes[number%3])
		}},
		{"pwrite", func() (string, error) {
			n, err := file.WriteAt(data, number)
			return fmt.Sprint(n), err
		}},
		{"pread", func() (string, error) {
			n, err := file.ReadAt(data, number/4)
			return digest(data[:n]), err
		}},
		{"ftruncate", func() (string, error) { return only(file.Truncate(number)) }},
		{"fstat", func() (string, error) { return describe(file.Stat()) }},
	}
	step := steps[s.random.IntN(len(steps))]
	outcome, err := step.do()
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		err = errno // Without the path.
	}
	return fmt.Sprint(step.name, " ", a, " ", b, " ", slot, number), fmt.Sprint(outcome, " ", err)
}

func digest(data []byte) string { return fmt.Sprint(len(data), crc32.ChecksumIEEE(data)) }
