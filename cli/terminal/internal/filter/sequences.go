package filter

import (
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

// effect is what a sequence does.
type effect int

const (
	dropped effect = iota
	// draws only changes the screen. The marker on classify has it by its number.
	draws
	// asks has the terminal type an answer, which holds nothing of the host's and no text of the guest's choosing.
	asks
	writesClipboard
)

const (
	// maxControlSequence bounds a CSI sequence. The longest in use set three colours and a few styles.
	maxControlSequence = 256

	// maxText bounds a title or a link.
	maxText = 4096
)

// These are parts of the patterns below.
const (
	number  = `\d{0,5}`
	numbers = number + `(;` + number + `)*`
	colour  = `(rgba?:[0-9a-fA-F/]{5,19}|#[0-9a-fA-F]{3,12}|[a-zA-Z][a-zA-Z0-9 ]{0,31})`
	// A key of kitty's graphics. The medium, t, must be d: the others read and delete the host's files.
	imageKey = `([a-su-zA-Z]=(-?\d{1,10}|[a-zA-Z])|t=d)`
	base64   = `[A-Za-z0-9+/]*={0,2}`
)

// rule allows the sequences whose body, which follows the introducer, matches.
type rule struct {
	effect  effect
	maxSize int // or zero, for as much as the filter collects
	body    *regexp.Regexp
}

// allow returns the rule for the bodies that match any one of the patterns.
func allow(e effect, maxSize int, patterns ...string) rule {
	return rule{e, maxSize, regexp.MustCompile(`^(` + strings.Join(patterns, "|") + `)$`)}
}

// escapeRules are for the sequences that have no introducer but ESC.
var escapeRules = []rule{
	allow(draws, maxControlSequence,
		`[78]`,        // Save and restore the cursor.
		`[69DEM]`,     // Move by a line or a column.
		`[Hc=>]`,      // Set a tab, reset, and the keypad's mode.
		`[()*+][0AB]`, // Line drawing and ASCII.
		`#[3-68]`,     // Lines of double size, and the alignment pattern.
		`%G`,          // Into UTF-8, and never out of it: the bytes of a character could then be controls.
	),
}

// csiRules leave out printing, window control, title reports and checksums of the screen, among others.
var csiRules = []rule{
	allow(draws, maxControlSequence,
		number+`([;:]`+number+`)*m`,     // Colours and styles.
		numbers+"[@A-MPSTXZ`abdefgrsu]", // Move, erase, insert, scroll, repeat, tabs and margins.
		`\??`+numbers+`[hl]`,            // Modes, of which withKnownModes has left only those that it lists.
		`\?`+numbers+`[sr]`,             // Save and restore such modes.
		`\?[0-2]?[JK]`, `[0-2]?"q`,      // Selective erase.
		numbers+`( [@A]|'[}~])`,    // Scroll sideways, and insert and delete columns.
		numbers+`\$[rtvxz]`,        // Rectangles.
		`\d? q`,                    // The cursor's shape.
		`!p`,                       // Soft reset.
		`2[23](;[0-2]){0,2}t`,      // Save and restore the title, within the terminal.
		`[<=>]`+numbers+`u`,        // kitty's keyboard protocol.
		`>(4(;[0-3]?)?)?m`, `>4?n`, // xterm's modifyOtherKeys.
	),
	allow(asks, maxControlSequence,
		`>?0?c`, `>0?q`, // The terminal's kind and version.
		`[56]n`, `\?6n`, // Its status, and the cursor's position.
		`\?996n`,        // Whether it is dark or light.
		`\??\d{1,5}\$p`, // Whether it has a mode.
		`\?u`, `\?4m`,   // Its keyboard's protocols.
		`1[468]t`,          // The size of its text area and cells.
		`\?[12];[14];?0?S`, // Its limits for images.
	),
}

// oscRules leave out reading the clipboard, file transfer, notifications, the working directory and shell
// integration, among others.
var oscRules = []rule{
	allow(draws, maxText,
		`[012];\P{Cc}*`, // The title.
		// A link to the web, or its end. Other schemes open the host's files and programs.
		`8;(id=[\w.-]*)?;((?i:https?)://[!-~]+)?`,
		`4(;\d{1,3};`+colour+`)+`, `1[012];`+colour, // Set colours.
		`104(;\d{0,3})*`, `11[012];?`, // Reset them.
		`9;4;[0-4](;\d{0,3})?`, // A progress bar.
	),
	allow(asks, maxText, `4(;\d{1,3};\?)+`, `1[012];\?`), // Its colours.
	allow(writesClipboard, 0, `52;[cpqs0-7]{0,12};`+base64),
}

// dcsRules leave out passthrough, tmux's control mode, programmable keys, and the queries that are echoed.
var dcsRules = []rule{
	allow(draws, 0, number+`(;`+number+`){0,2}q[!"#$\-0-9;?-~]*`), // A sixel image.
	allow(asks, maxControlSequence, `\$q(m| q)`),                  // The style in force, and the cursor's shape.
}

// apcRules have kitty's images, which the terminal may acknowledge.
var apcRules = []rule{
	allow(asks, 2*maxText, `G`+imageKey+`(,`+imageKey+`)*(;`+base64+`)?`),
}

// classify takes a whole sequence, from its ESC to its end.
//
//guard:terminal-filter 1
func classify(sequence string) effect {
	if len(sequence) < 2 || !utf8.ValidString(sequence) {
		return dropped
	}
	body := sequence[2:]
	switch sequence[1] {
	case '[':
		return match(csiRules, body)
	case ']':
		return match(oscRules, withoutTerminator(body))
	case 'P':
		return match(dcsRules, withoutTerminator(body))
	case '_':
		return match(apcRules, withoutTerminator(body))
	default:
		return match(escapeRules, sequence[1:])
	}
}

func withoutTerminator(body string) string {
	return strings.TrimSuffix(strings.TrimSuffix(body, "\a"), "\x1b\\")
}

func match(rules []rule, body string) effect {
	for _, r := range rules {
		if (r.maxSize == 0 || len(body) <= r.maxSize) && r.body.MatchString(body) {
			return r.effect
		}
	}
	return dropped
}

var (
	// ansiModes are insert, new line, and the cursor's visibility in screen.
	ansiModes = strings.Fields("4 20 34")

	// privateModes are for the cursor, the screens, keys, the mouse, pasting, images and reports of size and theme.
	// They leave out those that resize or raise the window, print, log, or hand over the clipboard.
	privateModes = strings.Fields("1 4 5 6 7 8 9 12 25 45 47 66 67 69 80 " +
		"1000 1001 1002 1003 1004 1005 1006 1007 1015 1016 " +
		"1034 1036 1039 1047 1048 1049 1070 2004 2026 2027 2031 2048 7727 8452")

	// modeSequence takes a prefix, a list of modes and what to do with them.
	modeSequence = regexp.MustCompile(`^(\x1b\[\??)([\d;]*)([hlsr]|\$p)$`)
)

// withKnownModes removes the modes that are not listed above from a sequence that names modes.
// If none is left, it returns "".
func withKnownModes(sequence string) string {
	if !strings.ContainsAny(sequence[len(sequence)-1:], "hlsrp") {
		return sequence
	}
	parts := modeSequence.FindStringSubmatch(sequence)
	if parts == nil {
		return sequence
	}
	prefix, list, action := parts[1], parts[2], parts[3]
	known := privateModes
	if !strings.HasSuffix(prefix, "?") {
		if action == "s" || action == "r" {
			return sequence // These set margins.
		}
		known = ansiModes
	}
	if len(list) > maxControlSequence {
		return ""
	}
	modes := slices.DeleteFunc(strings.Split(list, ";"), func(mode string) bool {
		return !slices.Contains(known, mode)
	})
	if len(modes) == 0 {
		return ""
	}
	return prefix + strings.Join(modes, ";") + action
}
