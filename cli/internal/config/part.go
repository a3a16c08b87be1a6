package config

import (
	"crypto/sha256"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// A part is a Spec that has only what one layer sets. The rest is zero.

// Part resolves a layer by itself.
func (l Layer) Part() (part Spec, _ error) {
	err := l.apply(&part)
	return part, err
}

// eachField calls act with each of the Spec's settings, and the same one of other.
func (s *Spec) eachField(other Spec, act func(own, other reflect.Value)) {
	for _, field := range reflect.VisibleFields(reflect.TypeFor[Spec]()) {
		if !field.Anonymous {
			act(reflect.ValueOf(s).Elem().FieldByIndex(field.Index), reflect.ValueOf(other).FieldByIndex(field.Index))
		}
	}
}

// lacking returns the items of a list that another has not.
func lacking(list, other reflect.Value) reflect.Value {
	kept := reflect.MakeSlice(list.Type(), 0, list.Len())
	for _, item := range list.Seq2() {
		found := false
		for _, had := range other.Seq2() {
			found = found || same(item, had)
		}
		if !found {
			kept = reflect.Append(kept, item)
		}
	}
	return kept
}

// Plus applies a part as Updated would its layer.
func (s Spec) Plus(part Spec) Spec {
	s.FillLists()
	s = s.without(part)
	s.eachField(part, func(own, added reflect.Value) {
		if own.Kind() == reflect.Slice {
			own.Set(reflect.AppendSlice(own, lacking(added, own)))
		} else if !added.IsZero() {
			own.Set(added)
		}
	})
	return s
}

// Minus takes away what a part gave. A value that is still the part's becomes zero.
func (s Spec) Minus(part Spec) Spec {
	s.eachField(part, func(own, given reflect.Value) {
		if own.Kind() == reflect.Slice {
			own.Set(lacking(own, given))
		} else if same(own, given) {
			own.SetZero()
		}
	})
	return s
}

// Lines describes a part to the user, with a line for each value and each item of a list.
func (s Spec) Lines() (lines []string) {
	line := func(key, value, meaning string) {
		if strings.ContainsFunc(value, func(r rune) bool { return r <= ' ' || r >= 0x7f || r == '"' }) {
			value = strconv.QuoteToASCII(value)
		}
		lines = append(lines, strings.TrimSuffix(fmt.Sprintf("%s %s: %s", key, value, meaning), ": "))
	}
	each := func(key, meaning string, values []string) {
		for _, value := range values {
			line(key, value, meaning)
		}
	}
	for _, share := range s.Shares {
		line("share", share.Host+":"+share.Guest+":"+share.Mode, map[string]string{
			"rw": "it can read and change this folder", "ro": "it can read this folder, and not change it",
			Review: "it can read this folder, and its changes wait for your review", Tmp: "it can read this folder, and its changes are thrown away",
			Clone: "it gets a clone of this repository, with all its history",
		}[share.Mode])
	}
	for _, text := range s.Allow {
		if strings.HasPrefix(text, "@") {
			line("allow", text, "it can reach that tool's registries, and download with your token for a mirror")
		} else {
			line("allow", text, "it can send what it reads there")
		}
	}
	each("resolve", "that name leads to this address, even a private one", s.Resolve)
	for _, secret := range s.Secrets {
		line("secret", secret.Name+"@"+secret.Origin, "that host gets your real key")
	}
	for _, h := range s.SecretHeaders {
		line("secret_headers", h.Secret+"="+h.Header, "the real key goes in this header too")
	}
	for _, r := range s.Git {
		line("git", r.String(), "it can use this repository with your token")
	}
	for _, r := range s.HTTP {
		line("http", r.Origin, fmt.Sprintf("it can make the requests of %q: methods %q, paths %q, %d a minute (none of a kind is any)", r.Name, r.Methods, r.Paths, r.PerMinute))
	}
	for _, port := range s.Publish {
		line("publish", port.String(), "it can serve at this port of yours")
	}
	for _, ca := range s.CAs {
		line("ca", ca.File, fmt.Sprintf("whoever has this CA (%.16x) can pose as a host that gets your key", sha256.Sum256([]byte(ca.PEM))))
	}
	for _, v := range s.Volumes {
		line("volume", v.String(), "it can use this volume")
	}
	if s.Clipboard {
		line("clipboard", "true", "it can replace what is in your clipboard")
	}
	each("unprotect", "it can change these, which your own tools may run", s.Unprotect)
	each("include", "it can read these, though git ignores them or they may hold keys", s.Include)
	each("hide", "it cannot see these", s.Hide)
	each("private", "it cannot see or change yours", s.Private)
	for _, variable := range s.Env {
		line("env", variable, map[bool]string{false: "it can read your own value of this"}[strings.Contains(variable, "=")])
	}
	for _, pair := range [][2]string{
		{"image", s.Image}, {"cpus", fmt.Sprint(s.CPUs)}, {"memory", Size(s.MemoryBytes)}, {"disk", Size(s.DiskBytes)},
		{"hypervisor", s.Hypervisor}, {"accel", s.Accel}, {"workdir", s.Workdir}, {"timeout", fmt.Sprint(s.TimeoutSeconds)},
		{"ask", map[bool]string{true: "true"}[s.Ask]}, {"ask-timeout", fmt.Sprint(s.AskSeconds)},
	} {
		if !slices.Contains([]string{"", "0", "0B"}, pair[1]) {
			line(pair[0], pair[1], "")
		}
	}
	if s.User != "" {
		line("user", s.User, "")
	}
	return lines
}
