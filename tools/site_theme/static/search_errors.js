// Sphinx finds the pages that hold every word of a query. A pasted error holds more words than its
// entry does, so here the test is turned round: does the query hold the entry's heading?
"use strict";

{
  const ERRORS = "docs/errors";
  const PASTED = 1000; // ahead of anything that Sphinx finds

  // Numbers, quotes and line breaks differ between one learner's message and another's.
  const letters = (text) => text.toLowerCase().replace(/[^\p{Letter}…]/gu, "");
  const stems = (text) => {
    const stemmer = new Stemmer();
    const words = splitQuery(text.toLowerCase()).filter((word) => !stopwords.has(word));
    return new Set(words.filter(letters).map((word) => stemmer.stemWord(word)));
  };

  const score = (heading, query) => {
    const message = letters(heading.replace(/^\w+Error: /, "")).replaceAll("…", ".{0,60}");
    // A traceback quotes code, which may hold other messages. Its own comes last.
    const upToMessage = letters(query).match(`^.*${message}`);
    if (upToMessage) return PASTED + upToMessage[0].length;
    // Part of a message, or a symptom's main words. One word is a topic, and lessons come first.
    const [asked, offered] = [stems(query), stems(heading)];
    if (!asked.size || ![...asked].every((stem) => offered.has(stem))) return 0;
    return Scorer.title + (asked.size > 1 ? 1 : -2) + asked.size / offered.size;
  };

  const sphinxSearch = Search._performSearch;
  Search._performSearch = (query, ...terms) => {
    const { alltitles, docnames, filenames, titles } = Search._index;
    const page = docnames.indexOf(ERRORS);
    const entries = Object.entries(alltitles).flatMap(([heading, places]) =>
      places
        .filter(([file, id]) => file === page && id)
        .map(([, id]) => [ERRORS, heading, `#${id}`, titles[page], score(heading, query)])
        .filter((result) => result[4] > 0)
        .map((result) => [...result, filenames[page], SearchResultKind.title]),
    );
    const others = sphinxSearch(query, ...terms).filter(
      ([name]) => name !== ERRORS || !entries.length,
    );
    // Marking every word of a traceback would paint the whole page.
    if (entries.some((result) => result[4] > PASTED)) {
      localStorage.removeItem("sphinx_highlight_terms");
    }
    return [...others, ...entries].sort((a, b) => a[4] - b[4]); // shown from the last
  };

  // A page that is opened from disk may not fetch another to quote from it.
  if (location.protocol === "file:") DOCUMENTATION_OPTIONS.SHOW_SEARCH_SUMMARY = false;
}
