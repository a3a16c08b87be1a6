//go:build ruleguard

// Package idioms has the lint rules that keep compressed idioms out of the source. golangci-lint reads it, and no
// program links it.
package idioms

import "github.com/quasilyte/go-ruleguard/dsl"

func tableForAnIf(m dsl.Matcher) {
	m.Match(`map[bool]$_{$*_}`).Report("write an if, not a map of bool")
	m.Match(`map[$_]$_{$*_}[$_]`).Report("write a switch, or name the table")
}

func statementInACondition(m dsl.Matcher) {
	m.Match(`if $_($*_); $_ { $*_ }`, `if $_($*_); $_ { $*_ } else { $*_ }`, `switch $_($*_); { $*_ }`,
		`if $_++; $_ { $*_ }`, `if $_--; $_ { $*_ }`, `if $_ += $_; $_ { $*_ }`, `if $_ -= $_; $_ { $*_ }`).
		Report("write the statement on a line of its own")
	m.Match(`if $x = $_; $_ { $*_ }`, `if $x = $_; $_ { $*_ } else { $*_ }`).
		Where(!m["x"].Type.Is("error")).
		Report("write the assignment on a line of its own")
	m.Match(`if $_, $_, $*_ = $_, $_, $*_; $_ { $*_ }`, `if $_, $_, $*_ := $_, $_, $*_; $_ { $*_ }`).
		Report("write each assignment on a line of its own")
}

func stepsInOneAssignment(m dsl.Matcher) {
	m.Match(`$*_, _, $*_ = $_, $_, $*_`, `$*_, _, $*_ := $_, $_, $*_`).
		Report("write a statement for each, and handle its error or say why not")
}

func stepsAsArguments(m dsl.Matcher) {
	m.Match(`cmp.Or($_, $*_, $step($*_), $*_)`).
		Where(m["$$"].Type.Is("error") && !m["step"].Text.Matches(`^(errors\.New|fmt\.Errorf|ctx\.Err)$`)).
		Report("cmp.Or runs a later step even if an earlier one failed: check each in turn")
}

func errorsByTheirText(m dsl.Matcher) {
	m.Match(`$err.Error() == $_`, `$_.MatchString($err.Error())`).
		Where(m["err"].Type.Implements("error")).
		Report("use errors.Is or errors.As, not the error's text")
	m.Match(`strings.$search($err.Error(), $*_)`).
		Where(m["err"].Type.Implements("error") && m["search"].Text.Matches(`^(Contains|Cut|Equal|Has|Index|To)`)).
		Report("use errors.Is or errors.As, not the error's text")
}

func hintsInText(m dsl.Matcher) {
	m.Match(`errors.New($text)`, `fmt.Errorf($text, $*_)`).
		Where(m["text"].Text.Matches(`hint: `)).
		Report("give the hint as a field: use quoll/internal/hint")
}

func errorsByOtherNames(m dsl.Matcher) {
	m.Match(`$*_, $err := $_($*_)`).
		Where(m["err"].Type.Is("error") && !m["err"].Text.Matches(`^(_|err.*|.*Err|cause)$`)).
		Report("name an error err, or end its name in Err")
}
