package config

import (
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
)

// Removals are what `quoll update` takes away, as they were typed.
type Removals struct{ Shares, Ports, Secrets, Volumes, Includes []string }

// Updated applies the removals, and then the layers. A share or a volume replaces the one that had
// its place, and a variable the one that had its name.
func (s Spec) Updated(r Removals, layers ...Layer) (Spec, error) {
	s.FillLists()
	err := errors.Join(
		remove("unshare", r.Shares, &s.Shares, Share.is, func(s Share) string { return s.Host }),
		remove("unpublish", r.Ports, &s.Publish, Port.is, Port.String),
		remove("unsecret", r.Secrets, &s.Secrets, Secret.is, func(s Secret) string { return s.Name + "@" + s.Origin }),
		remove("unvolume", r.Volumes, &s.Volumes, Volume.is, Volume.String),
		remove("uninclude", r.Includes, &s.Include, isGlob, func(glob string) string { return glob }),
	)
	s.SecretHeaders = slices.DeleteFunc(s.SecretHeaders, func(h SecretHeader) bool { return !s.HasSecret(h.Secret) })
	added := Defaults()
	for i := 0; i < len(layers) && err == nil; i++ {
		err = layers[i].apply(&added)
	}
	if err != nil {
		return s, err
	}
	return s.without(added).With(layers...)
}

// without drops the items whose places those of added take.
func (s Spec) without(added Spec) Spec {
	s.Shares = displace(s.Shares, added.Shares, func(s Share) string { return s.Guest })
	s.Volumes = displace(s.Volumes, added.Volumes, func(v Volume) string { return v.Name })
	s.Env = displace(s.Env, added.Env, func(v string) string { name, _, _ := strings.Cut(v, "="); return name })
	s.Mirrors = displace(s.Mirrors, added.Mirrors, func(m Mirror) string { return m.Tool })
	s.HTTP = displace(s.HTTP, added.HTTP, func(r Rule) string { return fmt.Sprint(r.Origin, r.Methods, r.Paths) })
	return s
}

func displace[T any](old, added []T, key func(T) string) []T {
	return slices.DeleteFunc(old, func(item T) bool {
		return slices.ContainsFunc(added, func(other T) bool { return key(other) == key(item) })
	})
}

func remove[T any](flag string, typed []string, list *[]T, is func(T, string) bool, name func(T) string) error {
	had := slices.Clone(*list)
	for _, text := range typed {
		matches := func(item T) bool { return is(item, strings.TrimSpace(text)) }
		if *list = slices.DeleteFunc(*list, matches); slices.ContainsFunc(had, matches) {
			continue
		}
		names := []string{"none"}
		for i, item := range had {
			names = append(names[:i], name(item))
		}
		// The text is not repeated, in case it is a key.
		return fmt.Errorf("--%s names nothing that the VM has; it has %s", flag, strings.Join(names, ", "))
	}
	return nil
}

// is takes either side's path, or the share as it was given. The host's folder may have gone.
func (s Share) is(text string) bool {
	if typed, err := (Layer{}).parseShare(text); err == nil && strings.Contains(text, ":/") {
		return typed.Host == s.Host && typed.Guest == s.Guest
	} else if err == nil && typed.Host == s.Host {
		return true
	}
	first, _, _ := strings.Cut(text, ":")
	host, _ := Layer{}.hostPath(first)
	return filepath.Clean(host) == s.Host || path.Clean(first) == s.Guest
}

// is takes one number for either side's port, or the port as it was given.
func (p Port) is(text string) bool {
	typed, err := parsePort(text)
	return err == nil && (typed == p || !strings.Contains(text, ":") && typed.Protocol == p.Protocol && (typed.Host == p.Host || typed.Guest == p.Guest))
}

func (s Secret) is(text string) bool {
	typed, err := parseSecret(text)
	return text == s.Name || err == nil && typed == s
}

func isGlob(glob, text string) bool {
	typed, err := parseGlob(text)
	return err == nil && typed == glob
}

func (v Volume) is(text string) bool {
	name, _, _ := strings.Cut(text, ":")
	return name == v.Name || path.Clean(text) == v.Guest
}

// Beyond returns base, with the values and the items of lists that s has and old has not.
func (s Spec) Beyond(old, base Spec) Spec {
	for _, field := range reflect.VisibleFields(reflect.TypeFor[Spec]()) {
		now, before := reflect.ValueOf(s).FieldByIndex(field.Index), reflect.ValueOf(old).FieldByIndex(field.Index)
		switch into := reflect.ValueOf(&base).Elem().FieldByIndex(field.Index); {
		case field.Type.Kind() == reflect.Slice:
			into.Set(reflect.AppendSlice(into, lacking(now, before)))
		case !field.Anonymous && !same(now, before):
			into.Set(now)
		}
	}
	return base
}

func same(a, b reflect.Value) bool { return reflect.DeepEqual(a.Interface(), b.Interface()) }

// WithLive takes from stored the settings that can change while a VM runs.
func (s Spec) WithLive(stored Spec) Spec {
	s.Allow, s.Resolve, s.Publish = stored.Allow, stored.Resolve, stored.Publish
	s.Secrets, s.SecretHeaders, s.HTTP, s.Git, s.GitAuthor = stored.Secrets, stored.SecretHeaders, stored.HTTP, stored.Git, stored.GitAuthor
	s.Mirrors, s.StorageRules = stored.Mirrors, stored.StorageRules
	s.Clipboard = stored.Clipboard
	s.APIs = s.liveAPIs(stored)
	s.Include = stored.Include // The next sync follows it.
	s.Ask, s.AskSeconds, s.Never = stored.Ask, stored.AskSeconds, stored.Never
	return s
}

// Differences returns the JSON keys of the settings that differ.
func Differences(a, b Spec) (keys []string) {
	a.FillLists()
	b.FillLists()
	for _, field := range reflect.VisibleFields(reflect.TypeFor[Spec]()) {
		of := func(s Spec) reflect.Value { return reflect.ValueOf(s).FieldByIndex(field.Index) }
		if key, _, _ := strings.Cut(field.Tag.Get("json"), ","); key != "" && !same(of(a), of(b)) {
			keys = append(keys, key)
		}
	}
	return keys
}
