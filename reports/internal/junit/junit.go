// Package junit writes the JUnit XML that CI systems read.
package junit

import (
	"bytes"
	"encoding/xml"
	"fmt"
)

// Suite is one run. Marshal fills in the counts.
type Suite struct {
	Name       string     `xml:"name,attr"`
	Tests      int        `xml:"tests,attr"`
	Failures   int        `xml:"failures,attr"`
	Errors     int        `xml:"errors,attr"`
	Skipped    int        `xml:"skipped,attr"`
	Time       string     `xml:"time,attr"`
	Timestamp  string     `xml:"timestamp,attr,omitempty"`
	Properties []Property `xml:"properties>property"`
	Cases      []Case     `xml:"testcase"`
}

// Property is one fact about the run.
type Property struct {
	Name  string `xml:"name,attr"`
	Value string `xml:"value,attr"`
}

// Case is one result. Without a Failure, Error or Skipped, it is a pass.
type Case struct {
	Name    string   `xml:"name,attr"`
	Class   string   `xml:"classname,attr"`
	Time    string   `xml:"time,attr"`
	Failure *Problem `xml:"failure"`
	Error   *Problem `xml:"error"`
	Skipped *Problem `xml:"skipped"`
	Output  string   `xml:"system-out,omitempty"`
}

// Problem says why a case is no pass.
type Problem struct {
	Message string `xml:"message,attr"`
	// Type is a failure's severity.
	Type   string `xml:"type,attr,omitempty"`
	Detail string `xml:",chardata"`
}

// Seconds is a duration in JUnit's form.
func Seconds(ms int64) string { return fmt.Sprintf("%.3f", float64(ms)/1000) }

// Marshal returns the document for one suite.
func Marshal(suite Suite) ([]byte, error) {
	suite.Tests = len(suite.Cases)
	for _, c := range suite.Cases {
		switch {
		case c.Failure != nil:
			suite.Failures++
		case c.Error != nil:
			suite.Errors++
		case c.Skipped != nil:
			suite.Skipped++
		}
	}
	body, err := xml.MarshalIndent(struct {
		XMLName  xml.Name `xml:"testsuites"`
		Tests    int      `xml:"tests,attr"`
		Failures int      `xml:"failures,attr"`
		Errors   int      `xml:"errors,attr"`
		Suite    Suite    `xml:"testsuite"`
	}{Tests: suite.Tests, Failures: suite.Failures, Errors: suite.Errors, Suite: suite}, "", "  ")
	if err != nil {
		return nil, fmt.Errorf("encode JUnit: %w", err)
	}
	// CI systems publish the file that an [[ATTACHMENT|PATH]] marker names, so no text may form one.
	body = bytes.ReplaceAll(body, []byte("[ATTACHMENT|"), []byte(`[ATTACHMENT\|`))
	return fmt.Appendf(nil, "%s%s\n", xml.Header, body), nil
}
