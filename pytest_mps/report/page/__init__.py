"""The HTML report. Python words all that it says, as rows of blocks; `page.js` draws, searches and links them."""
