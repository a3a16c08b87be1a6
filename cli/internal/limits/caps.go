package limits

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"path"
	"slices"
	"strings"

	"quoll/cli/internal/config"
	"quoll/internal/policy/grant"
	"quoll/internal/tomlfile"
)

// capTable is [cap] as it is written. A list that is absent caps nothing, and an empty one allows nothing.
type capTable struct {
	Allow      *[]string `toml:"allow"`
	Secret     *[]string `toml:"secret"`
	Resolve    *[]string `toml:"resolve"`
	Publish    *[]string `toml:"publish"`
	Share      *[]string `toml:"share"`
	CA         *[]string `toml:"ca"`
	Image      *[]string `toml:"image"`
	Accel      *[]string `toml:"accel"`
	Unprotect  *[]string `toml:"unprotect"`
	Include    *[]string `toml:"include"`
	Volume     *[]string `toml:"volume"`
	Hypervisor *[]string `toml:"hypervisor"`

	Clipboard *bool `toml:"clipboard"`

	CPUs   config.Value `toml:"cpus"`
	Memory config.Value `toml:"memory"`
	Disk   config.Value `toml:"disk"`
}

// A list is a parsed cap.
type list[T any] struct {
	items  []T
	capped bool
}

func (l list[T]) refuses(allows func(T) bool) bool {
	return l.capped && !slices.ContainsFunc(l.items, allows)
}

type caps struct {
	allow, secret     list[grant.Grant]
	resolve           list[netip.Prefix]
	publish           list[netip.Prefix]
	share             list[shareCap]
	ca                list[config.CA]
	image, accel      list[string]
	unprotect, volume list[string]
	include           list[string]
	hypervisor        list[string]
	noClipboard       bool
	most              config.Spec // of which only the sizes count, and only if they are not zero
}

type shareCap struct {
	pattern  string
	writable bool
}

func parseList[T any](file tomlfile.File, key string, texts *[]string, errs *[]error, parse func(string) (T, error)) (l list[T]) {
	if l.capped = texts != nil; !l.capped {
		return l
	}
	for _, text := range *texts {
		item, err := parse(text)
		if l.items = append(l.items, item); err != nil {
			*errs = append(*errs, fmt.Errorf("%s: %w", file.Where("cap."+key, 0), err))
		}
	}
	return l
}

func (t capTable) parse(file tomlfile.File) (caps, error) {
	var errs []error
	c := caps{
		allow: parseList(file, "allow", t.Allow, &errs, grant.Parse), secret: parseList(file, "secret", t.Secret, &errs, grant.Parse),
		resolve: parseList(file, "resolve", t.Resolve, &errs, parseRange), share: parseList(file, "share", t.Share, &errs, parseShare),
		ca: parseList(file, "ca", t.CA, &errs, readCA), image: parseList(file, "image", t.Image, &errs, parsePattern),
		accel:   parseList(file, "accel", t.Accel, &errs, config.OneOf("auto", "kvm", "tcg")),
		publish: parseList(file, "publish", t.Publish, &errs, parseRange),
	}
	c.unprotect = parseList(file, "unprotect", t.Unprotect, &errs, parsePattern)
	c.include = parseList(file, "include", t.Include, &errs, parsePattern)
	c.hypervisor = parseList(file, "hypervisor", t.Hypervisor, &errs, config.ParseHypervisor)
	c.volume = parseList(file, "volume", t.Volume, &errs, parsePattern)
	c.noClipboard = t.Clipboard != nil && !*t.Clipboard
	size := func(key, text string, parse func(string) (int64, error)) int64 {
		if text == "" {
			return 0
		}
		return parseList(file, key, &[]string{text}, &errs, parse).items[0]
	}
	c.most.CPUs = int(size("cpus", t.CPUs.Text, func(text string) (int64, error) {
		cpus, err := config.ParseCPUs(text)
		return int64(cpus), err
	}))
	c.most.MemoryBytes, c.most.DiskBytes = size("memory", t.Memory.Text, config.ParseMemory), size("disk", t.Disk.Text, config.ParseDisk)
	return c, errors.Join(errs...)
}

func parseRange(text string) (netip.Prefix, error) {
	if addr, err := netip.ParseAddr(text); err == nil {
		return addr.Prefix(addr.BitLen())
	}
	prefix, err := netip.ParsePrefix(text)
	if err != nil {
		return prefix, fmt.Errorf("%q is neither an address nor a range such as 10.0.0.0/8", text)
	}
	return prefix, nil
}

func parsePattern(text string) (string, error) {
	if _, err := path.Match(text, ""); err != nil {
		return "", fmt.Errorf("%q: %w", text, err)
	}
	return text, nil
}

// parseShare knows no ~, since HOME is the user's to set.
func parseShare(text string) (c shareCap, err error) {
	c.pattern, c.writable = strings.CutSuffix(strings.TrimSuffix(text, ":ro"), ":rw")
	if !path.IsAbs(c.pattern) || strings.Contains(c.pattern, ":") {
		return c, fmt.Errorf("write FOLDER[:ro|rw] with an absolute FOLDER, such as /home/*/src:rw, not %q", text)
	}
	c.pattern, err = parsePattern(path.Clean(c.pattern))
	return c, err
}

func readCA(file string) (config.CA, error) {
	if !path.IsAbs(file) {
		return config.CA{}, fmt.Errorf("%q is not an absolute path", file)
	}
	return config.Layer{}.ReadCA(file)
}

func matches(pattern, name string) bool {
	matched, _ := path.Match(pattern, name) // The pattern has been checked.
	return matched
}

// coversGlob takes only a glob that is listed as it is, or one with no wildcard, since another could match more than the cap does.
func coversGlob(glob string) func(pattern string) bool {
	return func(pattern string) bool {
		return pattern == glob || !strings.ContainsAny(glob, `*?[\`) && path.Clean(glob) == glob && matches(pattern, glob)
	}
}

// allows judges the share's real path, so a link cannot lead outside the cap.
func (c shareCap) allows(share config.Share) bool {
	for folder := share.Host; c.writable || !share.Writable(); folder = path.Dir(folder) {
		if matched := matches(c.pattern, folder); matched || folder == path.Dir(folder) {
			return matched
		}
	}
	return false
}

// Defaults returns the settings that a VM gets unless it asks for others, brought within the caps.
func (l Limits) Defaults() config.Spec {
	s, most := config.Defaults(), l.caps.most
	s.CPUs = min(s.CPUs, cmp.Or(most.CPUs, s.CPUs))
	s.MemoryBytes = min(s.MemoryBytes, cmp.Or(most.MemoryBytes, s.MemoryBytes))
	s.DiskBytes = min(s.DiskBytes, cmp.Or(most.DiskBytes, s.DiskBytes))
	if accel := l.caps.accel.items; len(accel) > 0 && !slices.Contains(accel, s.Accel) {
		s.Accel = accel[0]
	}
	if listed := l.caps.hypervisor.items; len(listed) > 0 && !slices.Contains(listed, s.ChosenHypervisor()) {
		s.Hypervisor = listed[0]
	}
	return s
}

// CheckVolume tests one that is about to be made.
func (l Limits) CheckVolume(name string, bytes int64) error {
	l.caps = caps{volume: l.caps.volume, most: config.Spec{DiskBytes: l.caps.most.DiskBytes}}
	return l.Check(config.Spec{DiskBytes: bytes, Volumes: []config.Volume{{Name: name, Guest: "/"}}})
}

// CheckClipboard tests whether a guest may be let write the clipboard.
func (l Limits) CheckClipboard() error {
	l.caps = caps{noClipboard: l.caps.noClipboard}
	return l.Check(config.Spec{Clipboard: true})
}

func outside(ceiling list[grant.Grant], text string) bool {
	g, err := grant.Parse(text)
	return ceiling.capped && (err != nil || !g.Within(ceiling.items))
}

// CapMirrors takes the token from each mirror to which no secret may be bound. The mirror may still serve without one.
func (l Limits) CapMirrors(mirrors []config.Mirror) []config.Mirror {
	mirrors = slices.Clone(mirrors)
	for i, mirror := range mirrors {
		if outside(l.caps.secret, mirror.Origin()) {
			mirrors[i].Auth, mirrors[i].User = "", ""
		}
	}
	return mirrors
}

// CapStorageRules leaves out those for hosts that may not be granted. Only large files need them.
func (l Limits) CapStorageRules(rules []config.Rule) []config.Rule {
	return slices.DeleteFunc(slices.Clone(rules), func(rule config.Rule) bool { return outside(l.caps.allow, rule.Origin) })
}

// Check is the one test of settings against the caps. It names every setting that exceeds one.
func (l Limits) Check(s config.Spec) error {
	var errs []error
	refuse := func(refused bool, key, setting string) {
		if refused {
			errs = append(errs, fmt.Errorf("%s does not allow %s", l.file.Where("cap."+key, 0), setting))
		}
	}
	c := l.caps
	for _, text := range s.Allow {
		refuse(outside(c.allow, text), "allow", "--allow "+text)
	}
	for _, secret := range s.Secrets {
		setting := fmt.Sprintf("--secret %s@%s", secret.Name, secret.Origin)
		refuse(outside(c.allow, secret.Origin), "allow", setting)
		refuse(outside(c.secret, secret.Origin), "secret", setting)
	}
	for _, mirror := range s.KeyedMirrors() {
		refuse(outside(c.secret, mirror.Origin()), "secret", "your token for "+mirror.Value)
	}
	for _, rule := range slices.Concat(s.HTTP, s.StorageRules) {
		refuse(outside(c.allow, rule.Origin), "allow", "an HTTP rule for "+rule.Origin)
	}
	for _, repository := range s.Git {
		refuse(outside(c.allow, repository.Origin), "allow", "--git "+repository.String())
	}
	for _, text := range s.Resolve {
		pin, _ := grant.ParsePin(text) // One that cannot be read leads nowhere that a cap allows.
		// A pin takes a granted name to any address, so a cap on grants would mean nothing without one on pins.
		refuse(c.allow.capped && !c.resolve.capped, "allow", "--resolve "+text+", since it caps grants and lists no resolve addresses")
		refuse(c.resolve.refuses(func(p netip.Prefix) bool { return p.Contains(pin.Address()) }), "resolve", "--resolve "+text)
	}
	for _, port := range s.Publish {
		at, _ := netip.ParseAddr(cmp.Or(port.Address, "127.0.0.1"))
		refuse(c.publish.refuses(func(p netip.Prefix) bool { return p.Contains(at) }), "publish", "--publish "+port.String())
	}
	for _, share := range s.Shares {
		refuse(c.share.refuses(func(c shareCap) bool { return c.allows(share) }), "share", "--share "+share.Host+":"+share.Mode)
	}
	for _, glob := range s.Unprotect {
		refuse(c.unprotect.refuses(coversGlob(glob)), "unprotect", "--unprotect "+glob)
	}
	for _, glob := range s.Include {
		refuse(c.include.refuses(coversGlob(glob)), "include", "--include "+glob)
	}
	for _, volume := range s.Volumes {
		refuse(c.volume.refuses(func(pattern string) bool { return matches(pattern, volume.Name) }), "volume", "--volume "+volume.String())
	}
	for _, ca := range s.CAs {
		for certificate := range strings.SplitAfterSeq(strings.TrimSpace(ca.PEM), "-----END CERTIFICATE-----\n") {
			refuse(c.ca.refuses(func(known config.CA) bool { return strings.Contains(known.PEM, certificate) }), "ca", "a certificate in --ca "+ca.File)
		}
	}
	refuse(c.image.refuses(func(pattern string) bool { return matches(pattern, s.Image) }), "image", "--image "+s.Image)
	refuse(c.hypervisor.refuses(func(name string) bool { return name == s.Hypervisor || name == s.ChosenHypervisor() }), "hypervisor", "--hypervisor "+s.Hypervisor)
	refuse(c.accel.refuses(func(accel string) bool { return accel == s.Accel }), "accel", "--accel "+s.Accel)
	refuse(c.noClipboard && s.Clipboard, "clipboard", "--clipboard")
	refuse(c.most.CPUs != 0 && s.CPUs > c.most.CPUs, "cpus", fmt.Sprint("--cpus ", s.CPUs))
	refuse(c.most.MemoryBytes != 0 && s.MemoryBytes > c.most.MemoryBytes, "memory", "--memory "+config.Size(s.MemoryBytes))
	refuse(c.most.DiskBytes != 0 && s.DiskBytes > c.most.DiskBytes, "disk", "--disk "+config.Size(s.DiskBytes))
	if errs == nil {
		return nil
	}
	return fmt.Errorf("%w\nhint: ask for less, or ask this machine's operator for more", errors.Join(errs...))
}
