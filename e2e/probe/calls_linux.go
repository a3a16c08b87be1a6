package main

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// calls FOLDER makes one system call there for each line of its input, and prints a line with the result or the
// error's name. A line is a verb, a file, and that verb's arguments. FILE#2 is another descriptor for the same file,
// and &9 is an inherited one.
func calls(args []string) error {
	if err := os.Chdir(args[0]); err != nil {
		return err
	}
	c := caller{descriptors: map[string]int{"&9": 9}, mappings: map[string][]byte{}}
	fmt.Println("ready")
	lines := bufio.NewScanner(os.Stdin)
	for lines.Scan() {
		words := strings.Fields(lines.Text())
		result, err := c.call(words[0], words[1], words[2:])
		if errno, ok := errors.AsType[unix.Errno](err); ok {
			result = unix.ErrnoName(errno)
		} else if err != nil {
			return err
		}
		fmt.Println(result)
	}
	return lines.Err()
}

type caller struct {
	descriptors map[string]int
	mappings    map[string][]byte
}

var (
	openModes = map[string]int{
		"r":  unix.O_RDONLY,
		"w":  unix.O_WRONLY | unix.O_CREAT,
		"rw": unix.O_RDWR | unix.O_CREAT,
		"a":  unix.O_RDWR | unix.O_CREAT | unix.O_APPEND,
	}
	flockHows = map[string]int{"shared": unix.LOCK_SH, "exclusive": unix.LOCK_EX, "none": unix.LOCK_UN}
	lockKinds = map[string]int16{"shared": unix.F_RDLCK, "exclusive": unix.F_WRLCK, "none": unix.F_UNLCK}
	lockCalls = map[string]int{
		"posix":      unix.F_SETLK,
		"posix-wait": unix.F_SETLKW,
		"ofd":        unix.F_OFD_SETLK,
		"ofd-wait":   unix.F_OFD_SETLKW,
		"test":       unix.F_GETLK,
	}
)

// readStart makes no stat, which could refresh what the kernel has cached.
func readStart(fd int) (string, error) {
	text := make([]byte, 100)
	n, err := unix.Pread(fd, text, 0)
	return string(text[:max(n, 0)]), err
}

func (c caller) call(verb, file string, args []string) (result string, err error) {
	fd := c.descriptors[file]
	path, _, _ := strings.Cut(file, "#")
	number := func(i int) int64 {
		n, _ := strconv.ParseInt(args[i], 10, 64) // The tests write the lines.
		return n
	}
	switch verb {
	case "open": // r, w, rw or a
		c.descriptors[file], err = unix.Open(path, openModes[args[0]], 0o644)
	case "close":
		err = unix.Close(fd)
	case "cat":
		if fd, err = unix.Open(path, unix.O_RDONLY, 0); err != nil {
			return "", err
		}
		defer unix.Close(fd)
		return readStart(fd)
	case "pread":
		return readStart(fd)
	case "write": // TEXT COUNT
		_, err = unix.Write(fd, []byte(strings.Repeat(args[0], int(number(1)))))
	case "set-append":
		_, err = unix.FcntlInt(uintptr(fd), unix.F_SETFL, unix.O_APPEND)
	case "map":
		c.mappings[file], err = unix.Mmap(fd, 0, os.Getpagesize(), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	case "store": // TEXT
		copy(c.mappings[file], args[0])
	case "flock": // shared, exclusive or none
		err = unix.Flock(fd, flockHows[args[0]]|unix.LOCK_NB)
	case "flock-wait":
		err = unix.Flock(fd, flockHows[args[0]])
	default: // Each of lockCalls takes the same, a start and a length.
		l := unix.Flock_t{Type: lockKinds[args[0]], Start: number(1), Len: number(2)}
		if err = unix.FcntlFlock(uintptr(fd), lockCalls[verb], &l); verb == "test" && l.Type != unix.F_UNLCK {
			return fmt.Sprint("held ", l.Start, " ", l.Len), err
		}
	}
	return "ok", err
}
