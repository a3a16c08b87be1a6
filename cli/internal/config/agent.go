package config

import (
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// This file has the settings that only `quoll agent` uses.

// maxServerName is not in the pattern, which every command would then take 4 ms to compile.
const maxServerName = 100

var serverName = regexp.MustCompile(`^[\pL\pN_][\pL\pN _.@/-]*$`)

func parseServerName(text string) (string, error) {
	text = strings.TrimSpace(text)
	if !serverName.MatchString(text) || utf8.RuneCountInString(text) > maxServerName {
		return "", errors.New("give the name of one of your MCP servers, which `quoll agent` lists at each start")
	}
	return text, nil
}

func isSameName(a, b string) bool { return a == b }

// parseSwitch is for a switch that is on by default, and so needs a zero value that is neither.
func parseSwitch(text string) (string, error) {
	on, err := strconv.ParseBool(text)
	return strconv.FormatBool(on), err
}

// mayBeChosen is the cap of such a switch.
func mayBeChosen(texts []string) (func(string) bool, error) {
	return func(value string) bool { return value != "true" || slices.Contains(texts, "true") }, nil
}
