package run

import (
	"os"
	"path/filepath"
	"strings"

	"quoll/schemas/agent"
)

// This file follows the user's locale, time zone and terminal type, as far as the image has what they need.

func exists(path ...string) bool {
	_, err := os.Stat(filepath.Join(path...))
	return err == nil
}

// TerminalType returns the name of a terminal if the image describes it, and otherwise one that every image does.
func TerminalType(name string) string {
	for _, dir := range []string{"/etc/terminfo", "/lib/terminfo", "/usr/share/terminfo"} {
		if name != "" && exists(dir, name[:1], name) {
			return name
		}
	}
	return "xterm-256color"
}

func hostEnv(host agent.Host) []string {
	var env []string
	if host.Locale != "" {
		env = append(env, "LANG="+localeFor(host.Locale))
	}
	if imageHasZone() {
		return env
	}
	if host.TimeZone != "" && exists("/usr/share/zoneinfo", host.TimeZone) {
		return append(env, "TZ="+host.TimeZone)
	}
	if host.TimeZoneRule != "" {
		return append(env, "TZ="+host.TimeZoneRule)
	}
	return env
}

// localeFor returns C.UTF-8 for a locale that the image lacks, since programs would warn of that and use ASCII.
func localeFor(name string) string {
	language, _, _ := strings.Cut(name, ".")
	generated, _ := os.ReadFile("/etc/locale.gen") // Most images have none.
	if exists("/usr/lib/locale", language+".utf8") || strings.Contains(string(generated), "\n"+language+".UTF-8 ") {
		return name
	}
	return "C.UTF-8"
}

// imageHasZone reports whether the image has chosen a zone other than UTC.
func imageHasZone() bool {
	zone, err := os.ReadFile("/etc/localtime")
	return err == nil && !strings.HasSuffix(string(zone), "\nUTC0\n")
}
