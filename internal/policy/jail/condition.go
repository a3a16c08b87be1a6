package jail

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"quoll/schemas/plan"
)

// maxAlternatives keeps one rule from outgrowing a seccomp filter.
const maxAlternatives = 256

// conditionSyntax captures an argument's number, a mask, an operator, and values joined by " or ".
// There is no "!=": the kernel reads half of an int's register, so setting the other half would pass it.
var conditionSyntax = regexp.MustCompile(`^arg([0-5])(?: & (\S+))? (==|<) (\S+(?: or \S+)*)$`)

var errConditionSyntax = errors.New(`write "argN == A or B", "argN & MASK == A" or "argN < A"`)

// Alternatives multiplies out a rule's "or"s. A call matches if it meets all of any one list.
func (p *Policy) Alternatives(rule Rule, arch string) ([][]plan.Condition, error) {
	alternatives := [][]plan.Condition{nil}
	var testedArguments []uint8
	for _, text := range rule.When {
		choices, err := p.parseCondition(text, arch)
		if err != nil {
			return nil, fmt.Errorf("in %q: %w", text, err)
		}
		if slices.Contains(testedArguments, choices[0].Argument) {
			return nil, fmt.Errorf("in %q: a rule can test each argument once", text)
		}
		testedArguments = append(testedArguments, choices[0].Argument)
		if len(alternatives)*len(choices) > maxAlternatives {
			return nil, fmt.Errorf("this rule has over %d combinations: split it", maxAlternatives)
		}
		var product [][]plan.Condition
		for _, earlier := range alternatives {
			for _, choice := range choices {
				product = append(product, append(slices.Clone(earlier), choice))
			}
		}
		alternatives = product
	}
	return alternatives, nil
}

// parseCondition returns a condition for each of the values that the text joins by "or".
func (p *Policy) parseCondition(text, arch string) ([]plan.Condition, error) {
	match := conditionSyntax.FindStringSubmatch(strings.Join(strings.Fields(text), " "))
	if match == nil {
		return nil, errConditionSyntax
	}
	argument, mask, operator, values := match[1], match[2], match[3], match[4]
	common := plan.Condition{Argument: argument[0] - '0', Less: operator == "<", Mask: math.MaxUint64}
	var err error
	if mask != "" {
		if common.Less {
			return nil, errConditionSyntax
		}
		common.Mask, err = p.parseValue(mask, arch)
		if err != nil {
			return nil, err
		}
	}

	var choices []plan.Condition
	for value := range strings.SplitSeq(values, " or ") {
		choice := common
		if value == "$pid" {
			choice.OwnPid = true
		} else {
			choice.Value, err = p.parseValue(value, arch)
			if err != nil {
				return nil, err
			}
		}
		if choice.Value&^choice.Mask != 0 {
			return nil, fmt.Errorf("%s has bits outside the mask, so it can never match", value)
		}
		choices = append(choices, choice)
	}
	return choices, nil
}

// parseValue reads terms that are joined by "|".
func (p *Policy) parseValue(text, arch string) (uint64, error) {
	var bits uint64
	for term := range strings.SplitSeq(text, "|") {
		value, err := p.parseTerm(term, arch)
		if err != nil {
			return 0, err
		}
		bits |= value
	}
	return bits, nil
}

// parseTerm reads a constant, a $descriptor or a number.
func (p *Policy) parseTerm(term, arch string) (uint64, error) {
	if value, ok := constant(term, arch); ok {
		return value, nil
	}
	for _, descriptor := range p.Descriptors {
		if term == "$"+descriptor.Name {
			return uint64(descriptor.Number), nil
		}
	}
	value, err := strconv.ParseUint(term, 0, 64)
	if err != nil {
		return 0, fmt.Errorf("unknown name %q", term)
	}
	return value, nil
}

// allImply reports whether all arguments that meet the conditions of narrow also meet those of wide.
func allImply(narrow, wide []plan.Condition) bool {
	for _, w := range wide {
		if !slices.ContainsFunc(narrow, func(n plan.Condition) bool { return implies(n, w) }) {
			return false
		}
	}
	return true
}

// implies reports whether every value that meets narrow is known to meet wide.
func implies(narrow, wide plan.Condition) bool {
	switch {
	case narrow.Argument != wide.Argument || narrow.OwnPid || wide.OwnPid:
		return narrow == wide
	case wide.Less && narrow.Less:
		return narrow.Value <= wide.Value
	case wide.Less:
		largest := narrow.Value | ^narrow.Mask
		return largest < wide.Value
	default:
		return !narrow.Less && narrow.Mask&wide.Mask == wide.Mask && narrow.Value&wide.Mask == wide.Value
	}
}

// overlap reports whether some arguments might meet both rules, which have been checked.
func (p *Policy) overlap(a, b Rule) bool {
	first, _ := p.Alternatives(a, Architectures[0])
	second, _ := p.Alternatives(b, Architectures[0])
	for _, x := range first {
		for _, y := range second {
			if !exclusive(x, y) {
				return true
			}
		}
	}
	return false
}

// exclusive reports whether two lists of conditions are known to want different values of the same bit.
func exclusive(x, y []plan.Condition) bool {
	isEquality := func(c plan.Condition) bool { return !c.Less && !c.OwnPid }
	for _, a := range x {
		for _, b := range y {
			differingBits := (a.Value ^ b.Value) & a.Mask & b.Mask
			if a.Argument == b.Argument && isEquality(a) && isEquality(b) && differingBits != 0 {
				return true
			}
		}
	}
	return false
}
