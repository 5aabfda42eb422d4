"""The word lists of the ranking: stop words, synonyms, abbreviations and kinds of literal values."""

from tidegate.core.text import word_set


def _groups(text: str) -> list[list[str]]:
    return [group.split() for group in text.split(",")]


STOP_WORDS = word_set("""
    a about also am an and any are as at be because been being both but by can could d did do does
    doing don e each either etc for from g had has have having he her here him his how i if in into
    is it its itself just ll m may me might must my myself nor of on onto or our ours please re s
    shall she should so some such t than that the their them then there these they this those to
    too us ve very via was we were what when where whether which while who whom whose why will with
    would you your yours
""")

VERB_SYNONYMS = _groups("""
    get fetch retrieve obtain read load pull, get show display view see, get check inspect examine,
    get gather collect extract, list enumerate browse show, list get retrieve,
    search find lookup look locate query discover, get find look identify determine,
    create make add new, create generate produce build, add insert append, write compose draft,
    update edit modify change revise alter, set configure, delete remove erase drop destroy,
    clear purge clean, save store write persist record, send post publish submit,
    run execute invoke trigger, start launch begin open, stop end halt terminate kill cancel,
    calculate compute, convert transform, validate verify check confirm test,
    analyze analyse evaluate assess review, copy duplicate clone, merge combine join,
    navigate visit go open, click press tap, select choose pick, type fill enter,
    scrape crawl extract, download fetch, wait pause sleep, login signin authenticate,
    notify alert, monitor watch track, buy purchase, reply respond answer, recommend suggest
""")
"""Groups of verbs that name one operation. They are common in requests, and say less than the nouns do."""

NOUN_SYNONYMS = _groups("""
    image picture photo, folder directory, email mail, website site webpage, url link,
    issue ticket bug, task todo, event meeting appointment, error exception failure,
    current now present, latest recent newest, settings configuration preferences,
    details information metadata, user account profile, company organization business,
    location place, speech voice audio, movie film, music song, paper article publication,
    chart graph plot diagram, spreadsheet sheet workbook, price cost quote, summary summarize,
    definition meaning, many multiple batch bulk, phone mobile, analysis analyze
""")

ABBREVIATIONS = _groups("""
    addr address, app application, arg argument, attr attribute, auth authentication, avg average,
    calc calculate, cert certificate, cmd command, col column, config configuration,
    coord coordinate, crypto cryptocurrency, db database, del delete, dep dependency,
    desc description, dev development, diff difference, dir directory, doc document,
    doc documentation, env environment, exec execute, func function, gen generate, id identifier,
    img image, info information, init initialize, js javascript, lang language, lat latitude,
    lib library, lon longitude, ls list, max maximum, md markdown, min minimum, msg message,
    nav navigate, num number, obj object, org organization, param parameter, pkg package,
    prev previous, prod production, py python, ref reference, repo repository, req request,
    rm remove, spec specification, src source, stats statistics, str string, sync synchronize,
    temp temperature, tx transaction, txt text, tz timezone, var variable, ad advertisement
""")

PURPOSE_CLAUSE = (
    r"\b(?:so|because|before|after|in order to"
    r"|to (?:decide|determine|ensure|verify|confirm|check|see|understand|identify))\b"
)
"""Matches where a request stops saying what to do, and goes on to why or when."""

_MONTHS = "January|February|March|April|June|July|August|September|October|November|December"

LITERAL_KINDS = {
    r"\bhttps?://|\bwww\.": "url",
    r"\w@[\w-]+\.\w": "email",
    r"(?<![^\s'\"`(])(?:~|\.\.?)?/[\w.-]+|\b[A-Za-z]:\\": "path file",
    r"\w\.(?:txt|md|json|ya?ml|toml|csv|log|pdf|docx?|xlsx?|pptx?|py|[jt]sx?|html|zip)\b": "file",
    r"\w\.(?:png|jpe?g|gif|svg|webp)\b": "image",
    r"\b\d{1,3}(?:\.\d{1,3}){3}\b": "ip",
    r"(?<![\w@/.-])[\w-]+\.(?:com|org|net|io|dev|edu|gov)\b": "domain url",
    rf"\b\d{{4}}-\d\d-\d\d|\b(?:{_MONTHS}) \d": "date",
    r"\b0x[0-9a-fA-F]{40}\b": "address",
    r"\d\.\d+°?[NS]?, ?-?\d+\.\d": "latitude longitude",
}
"""Maps the pattern of a value to the words for its kind, since a request gives a value where a tool names the kind."""
