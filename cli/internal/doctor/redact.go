package doctor

import (
	"os"
	"os/user"
	"path/filepath"
	"regexp"
	"strings"
)

var (
	// absolutePath matches an absolute path, with the character before it.
	absolutePath = regexp.MustCompile("(^|[\\s\"'`(=])(/[^\\s\"'`:,;)]+)")
	systemPath   = regexp.MustCompile(`^/(bin|sbin|lib|lib64|usr|etc|dev|proc|sys)(/|$)`)
)

// privateNames are what a Report must not show.
type privateNames struct {
	// dirs are replaced as text first, since absolutePath ends a path at a space.
	dirs []string
	// names are the host's and the user's.
	names []string
}

func findPrivateNames() privateNames {
	// What cannot be found out is in no message either.
	home, _ := os.UserHomeDir()
	host, _ := os.Hostname()
	private := privateNames{dirs: []string{os.Getenv("QUOLL_HOME"), home}, names: []string{host}}
	if me, err := user.Current(); err == nil && me.Uid != "0" {
		private.names = append(private.names, me.Username)
	}
	return private
}

// redact takes the private names out of a text, and all but the last name of any path that is not the system's.
func (p privateNames) redact(text string) string {
	for _, dir := range p.dirs {
		if len(dir) > 1 {
			text = strings.ReplaceAll(text, dir, "/HOME")
		}
	}
	text = absolutePath.ReplaceAllStringFunc(text, func(match string) string {
		before, path, _ := strings.Cut(match, "/")
		if systemPath.MatchString("/" + path) {
			return match
		}
		return before + ".../" + filepath.Base(path)
	})
	for _, name := range p.names {
		if name != "" && name != "quoll" {
			text = regexp.MustCompile(`\b`+regexp.QuoteMeta(name)+`\b`).ReplaceAllString(text, "NAME")
		}
	}
	return text
}
