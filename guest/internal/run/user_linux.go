package run

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
)

// A User is who a command runs as.
type User struct {
	UID, GID uint32
	name     string
	groups   []uint32
	home     string
	shell    string
}

// LookUpUser reads USER[:GROUP] as Docker does. Each is a name in the image, or any number.
func LookUpUser(spec string) (User, error) {
	name, group, _ := strings.Cut(spec, ":")
	name = cmp.Or(name, "0")
	user := User{home: "/", shell: "/bin/sh"}
	var isNumber bool
	if entry := find("/etc/passwd", 7, name); entry != nil {
		user.name, user.home, user.shell = entry[0], cmp.Or(entry[5], "/"), cmp.Or(entry[6], user.shell)
		user.UID, _ = number(entry[2])
		user.GID, _ = number(entry[3])
	} else if user.UID, isNumber = number(name); !isNumber && name != "root" {
		return User{}, fmt.Errorf("the image has no user %q; give one from its /etc/passwd, or a number", name)
	}
	if group == "" {
		for _, entry := range table("/etc/group", 4) {
			if gid, ok := number(entry[2]); ok && user.name != "" && slices.Contains(strings.Split(entry[3], ","), user.name) {
				user.groups = append(user.groups, gid)
			}
		}
	} else if entry := find("/etc/group", 4, group); entry != nil {
		user.GID, _ = number(entry[2])
	} else if user.GID, isNumber = number(group); !isNumber {
		return User{}, fmt.Errorf("the image has no group %q; give one from its /etc/group, or a number", group)
	}
	return user, nil
}

// allGroups has the user's own too, as in Docker, so that a setgid program is no way out of it.
func (u User) allGroups() []uint32 {
	return slices.Compact(slices.Sorted(slices.Values(append(u.groups, u.GID))))
}

// find returns the entry with that name or id.
func find(path string, fields int, key string) []string {
	entries := table(path, fields)
	if i := slices.IndexFunc(entries, func(e []string) bool { return e[0] == key || e[2] == key }); i >= 0 {
		return entries[i]
	}
	return nil
}

func table(path string, fields int) [][]string {
	data, _ := os.ReadFile(path) // An image need not have one.
	var entries [][]string
	for line := range strings.Lines(string(data)) {
		if entry := strings.Split(strings.TrimSpace(line), ":"); len(entry) == fields {
			entries = append(entries, entry)
		}
	}
	return entries
}

func number(text string) (uint32, bool) {
	n, err := strconv.ParseUint(text, 10, 32)
	return uint32(n), err == nil
}
