package foreground

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"quoll/internal/readfile"
	"quoll/schemas/agent"
)

// This file finds the user's locale, time zone and terminal type, for a guest's command to follow.

var (
	utf8Locale = regexp.MustCompile(`(?i)^([a-z_]{1,16}\.)?utf-?8(@[a-z]{1,16})?$`)
	plainName  = regexp.MustCompile(`^\w[\w.+-]{0,63}$`)
	zoneName   = regexp.MustCompile(`^\w[\w+-]{0,31}(/[\w+-]{1,32}){0,2}$`)
	zoneRule   = regexp.MustCompile(`^[\w<>+:,./-]{4,64}$`)
)

// describeHost leaves out a value that does not match its pattern, so that nothing else gets into a guest this way.
func describeHost() agent.Host {
	name, rule := timeZone()
	if rule == "UTC0" { // That is the guest's own.
		name, rule = "", ""
	}
	return agent.Host{
		Locale:       utf8Locale.FindString(cmp.Or(os.Getenv("LC_ALL"), os.Getenv("LC_CTYPE"), os.Getenv("LANG"))),
		TerminalType: plainName.FindString(os.Getenv("TERM")),
		TimeZone:     zoneName.FindString(name),
		TimeZoneRule: zoneRule.FindString(rule),
	}
}

// timeZone finds the rule on the last line of the zone's file.
func timeZone() (name, rule string) {
	chosen := strings.TrimPrefix(os.Getenv("TZ"), ":")
	path := cmp.Or(chosen, "/etc/localtime")
	if !filepath.IsAbs(path) {
		path = filepath.Join("/usr/share/zoneinfo", path)
	}
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return "", chosen // It may be a rule itself.
	}
	_, name, _ = strings.Cut(path, "/zoneinfo/")
	data, _ := readfile.Regular(path, readfile.MaxSettings) // Then there is no rule.
	text := strings.TrimSuffix(string(data), "\n")
	return name, text[strings.LastIndexByte(text, '\n')+1:]
}
