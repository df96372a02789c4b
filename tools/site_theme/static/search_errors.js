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
    const message = letters(heading.replace(/^\w+Error: /, ""));
    if (new RegExp(message.replaceAll("…", ".{0,60}")).test(letters(query))) {
      return PASTED + message.length;
    }
    // Part of a message, or a symptom's main words: the more of the heading, the higher.
    const [asked, offered] = [stems(query), stems(heading)];
    const allThere = [...asked].every((stem) => offered.has(stem));
    return allThere ? (3 * Scorer.title * asked.size) / offered.size : 0;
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
    const isNew = ([name, , anchor]) => name !== ERRORS || !entries.some((e) => e[2] === anchor);
    const others = sphinxSearch(query, ...terms).filter(isNew);
    return [...others, ...entries].sort((a, b) => a[4] - b[4]); // shown from the last
  };

  // A page that is opened from disk may not fetch another to quote from it.
  if (location.protocol === "file:") DOCUMENTATION_OPTIONS.SHOW_SEARCH_SUMMARY = false;
}
