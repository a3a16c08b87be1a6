package run

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// A User is who a command runs as.
type User struct {
	UID, GID uint32
	name     string
	groups   []uint32
	home     string
	shell    string
}

// The fields of a line of /etc/passwd or /etc/group. Both start with a name, a password and an id.
const (
	nameField = 0
	idField   = 2

	passwdGID    = 3
	passwdHome   = 5
	passwdShell  = 6
	passwdFields = 7

	groupMembers = 3
	groupFields  = 4
)

// LookUpUser reads USER[:GROUP] as Docker does. Each is a name in the image, or any number.
func LookUpUser(spec string) (User, error) {
	name, group, _ := strings.Cut(spec, ":")
	user, err := lookUpAccount(cmp.Or(name, "0"))
	if err != nil {
		return User{}, err
	}
	if group == "" {
		user.groups = groupsOf(user.name)
		return user, nil
	}
	user.GID, err = lookUpGroup(group)
	if err != nil {
		return User{}, err
	}
	return user, nil
}

func lookUpAccount(name string) (User, error) {
	const defaultHome, defaultShell = "/", "/bin/sh"
	if entry := findEntry("/etc/passwd", passwdFields, name); entry != nil {
		// A damaged id counts as zero.
		uid, _ := parseID(entry[idField])
		gid, _ := parseID(entry[passwdGID])
		return User{
			UID:   uid,
			GID:   gid,
			name:  entry[nameField],
			home:  cmp.Or(entry[passwdHome], defaultHome),
			shell: cmp.Or(entry[passwdShell], defaultShell),
		}, nil
	}
	uid, isNumber := parseID(name)
	if !isNumber && name != "root" {
		return User{}, fmt.Errorf("the image has no user %q; give one from its /etc/passwd, or a number", name)
	}
	return User{UID: uid, home: defaultHome, shell: defaultShell}, nil
}

func lookUpGroup(name string) (uint32, error) {
	if entry := findEntry("/etc/group", groupFields, name); entry != nil {
		gid, _ := parseID(entry[idField]) // A damaged id counts as zero.
		return gid, nil
	}
	gid, isNumber := parseID(name)
	if !isNumber {
		return 0, fmt.Errorf("the image has no group %q; give one from its /etc/group, or a number", name)
	}
	return gid, nil
}

// groupsOf returns the groups that list a user as a member.
func groupsOf(user string) []uint32 {
	if user == "" {
		return nil
	}
	var groups []uint32
	for _, entry := range readEntries("/etc/group", groupFields) {
		gid, isNumber := parseID(entry[idField])
		if isNumber && slices.Contains(strings.Split(entry[groupMembers], ","), user) {
			groups = append(groups, gid)
		}
	}
	return groups
}

// credential lists the user's own group among the others, as Docker does, so that a setgid program is no way out of it.
func (u User) credential() *syscall.Credential {
	groups := append(slices.Clone(u.groups), u.GID)
	slices.Sort(groups)
	return &syscall.Credential{Uid: u.UID, Gid: u.GID, Groups: slices.Compact(groups)}
}

// findEntry returns the entry with a name or an id, or nil.
func findEntry(path string, fields int, key string) []string {
	for _, entry := range readEntries(path, fields) {
		if entry[nameField] == key || entry[idField] == key {
			return entry
		}
	}
	return nil
}

// readEntries returns the lines that have the right number of fields.
func readEntries(path string, fields int) [][]string {
	data, _ := os.ReadFile(path) // An image need not have the file.
	var entries [][]string
	for line := range strings.Lines(string(data)) {
		if entry := strings.Split(strings.TrimSpace(line), ":"); len(entry) == fields {
			entries = append(entries, entry)
		}
	}
	return entries
}

func parseID(text string) (uint32, bool) {
	id, err := strconv.ParseUint(text, 10, 32)
	return uint32(id), err == nil
}

// Shell returns the user's shell.
func (u User) Shell() string { return u.shell }

// Home returns the user's home directory.
func (u User) Home() string { return u.home }
