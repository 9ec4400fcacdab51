package aws

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/jitissuer/jit-issuer/binding"
)

// placeholderMark stands for a placeholder in the result of outline. It is a control character, which no pattern can
// hold.
const placeholderMark = "\x00"

// pattern is a resource or a condition's value, with the rules for the argument in each of its placeholders.
type pattern struct {
	template     binding.Template
	placeholders []placeholder
}

type placeholder struct {
	arg *binding.Arg
	// separators are the characters that the value must not hold, because they would end its part of the name.
	separators string
	// folder is set where a wildcard follows. The value must then end in a slash, or team* would cover team2/ too.
	folder bool
	// address is set where the value must be one IP address, because a range would widen the grant.
	address bool
}

func parsePattern(text string, action *binding.Action) (pattern, error) {
	if text == "" || strings.ContainsFunc(text, unicode.IsControl) {
		return pattern{}, errors.New("must be one line of text")
	}
	if strings.Contains(text, "${") {
		return pattern{}, errors.New("holds ${, which starts an IAM variable; " +
			"grants have none, and an argument is written {name}")
	}
	template, err := binding.ParseTemplate(text, action)
	p := pattern{template: template}
	for _, name := range template.Names() {
		p.placeholders = append(p.placeholders, placeholder{arg: action.Arg(name)})
	}
	return p, err
}

// with returns the text with filler in every placeholder.
func (p pattern) with(filler string) string { return strings.Join(p.template.Literals(), filler) }

// shortest returns the text with one letter in every placeholder, or an enum's shortest value.
func (p pattern) shortest() string {
	literals := p.template.Literals()
	parts := []string{literals[0]}
	for i, placeholder := range p.placeholders {
		value := "x"
		if values := placeholder.arg.Values; len(values) > 0 {
			value = slices.MinFunc(values, func(a, b string) int { return len(a) - len(b) })
		}
		parts = append(parts, value, literals[i+1])
	}
	return strings.Join(parts, "")
}

// outline returns the text with its placeholders marked, for checking its shape.
func (p pattern) outline() string { return p.with(placeholderMark) }

// asValueOf prepares p as a condition's value. It accepts only the operators under which an argument names exactly
// one thing that is allowed.
func (p *pattern) asValueOf(operator string) error {
	switch operator {
	case "StringEquals":
		return nil
	case "StringLike":
		return p.asWildcard(func(string) string { return "/" })
	case "ArnEquals", "ArnLike": // IAM reads wildcards in both.
		return p.asARN()
	case "NumericEquals":
		if p.outline() != placeholderMark || p.placeholders[0].arg.Type != binding.Int {
			return errors.New("NumericEquals takes one int argument as its whole value")
		}
		return nil
	case "IpAddress":
		if p.outline() != placeholderMark {
			return errors.New("IpAddress takes one argument as its whole value")
		}
		p.placeholders[0].address = true
		return nil
	}
	return fmt.Errorf("under %s an argument could widen the grant; "+
		"place it under StringEquals, StringLike, ArnEquals, ArnLike, NumericEquals or IpAddress", operator)
}

// asARN prepares p as an ARN, whose arguments may be only in the resource part.
func (p *pattern) asARN() error {
	fields := strings.SplitN(p.outline(), ":", 6)
	if len(fields) < 6 || fields[0] != "arn" || fields[5] == "" {
		return errors.New("is not an ARN; " +
			"write arn:partition:service:region:account:resource, with arguments in the last part only")
	}
	if strings.Contains(strings.Join(fields[:5], ":"), placeholderMark) {
		return errors.New("lets an argument choose the partition, service, region or account; " +
			"place arguments after the fifth colon")
	}
	return p.asWildcard(func(before string) string {
		if fields[2] == "s3" && strings.Contains(before, "/") {
			return "/" // In an object's key, a colon is text.
		}
		return "/:"
	})
}

// asWildcard prepares p as a text in which IAM reads * and ?. It refuses a wildcard in the same part of the name as
// a placeholder. separators is given the text before a placeholder, and returns the characters that divide the name
// into parts there.
func (p *pattern) asWildcard(separators func(before string) string) error {
	literals := p.template.Literals()
	for i := range p.placeholders {
		placeholder := &p.placeholders[i]
		before, after := strings.Join(literals[:i+1], placeholderMark), strings.Join(literals[i+1:], placeholderMark)
		placeholder.separators = separators(before)
		before = before[strings.LastIndexAny(before, placeholder.separators)+1:]
		if end := strings.IndexAny(after, placeholder.separators); end >= 0 {
			after = after[:end]
		}
		placeholder.folder = placeholder.arg.Type == binding.Path && strings.HasPrefix(after, "*")
		if strings.ContainsAny(before, "*?") || strings.ContainsAny(after, "*?") && !placeholder.folder {
			return fmt.Errorf("has a wildcard beside {%[1]s}, so one value would cover others, as team* covers team2; "+
				"write {%[1]s}/*, or {%[1]s}* with an argument of type path", placeholder.arg.Name)
		}
		if t := placeholder.arg.Type; t == binding.Path || t == binding.Repo || t == binding.Enum {
			placeholder.separators = strings.TrimPrefix(placeholder.separators, "/")
		}
	}
	return nil
}

func (p pattern) expand(args binding.Args) ([]string, error) {
	for _, placeholder := range p.placeholders {
		for _, value := range args.Texts(placeholder.arg.Name) {
			if err := placeholder.check(value); err != nil {
				return nil, fmt.Errorf("argument %s %w", placeholder.arg.Name, err)
			}
		}
	}
	texts, err := p.template.Expand(args, func(value string) (string, error) { return value, nil })
	for _, text := range texts {
		if strings.Contains(text, "${") {
			return nil, errors.New("an argument must not form ${ with the text beside it")
		}
	}
	return texts, err
}

func (p placeholder) check(value string) error {
	switch {
	case value == "" || !utf8.ValidString(value) || strings.ContainsFunc(value, unicode.IsControl):
		return errors.New("must be one line of text")
	case strings.ContainsAny(value, "*?") || strings.Contains(value, "${"):
		return errors.New("must be an exact name, without *, ? or ${")
	case strings.ContainsAny(value, p.separators):
		return fmt.Errorf("must be one part of a name, without %q", value[strings.IndexAny(value, p.separators)])
	case p.folder && !strings.HasSuffix(value, "/"):
		return errors.New("names a folder, so it must end in a slash")
	case slices.ContainsFunc(strings.Split(value, "/"), func(s string) bool { return s == "." || s == ".." }):
		return errors.New("must have no . or .. segment")
	}
	if p.address {
		if addr, err := netip.ParseAddr(value); err != nil || addr.Zone() != "" {
			return errors.New("must be one IP address, not a range")
		}
	}
	return nil
}
